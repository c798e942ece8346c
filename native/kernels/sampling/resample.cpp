// Weighted sums along one axis: resizing, and means over uneven windows.
#include "kernels/rows/lanes.h"

namespace tl::TL_TARGET {
namespace {

// For several vectors at once: fetch(source, vector) reads one, and totals get their sums for `element`.
template <int Vectors, class Fetch>
TL_INLINE void add_taps(Floats (&totals)[Vectors], const tl_resample_plan &plan, int64_t element,
                        const Fetch &fetch) {
    for (Floats &total : totals) total = splat(-0.0f);
    for (int64_t tap = plan.starts[element]; tap < plan.starts[element + 1]; tap++)
        for (int v = 0; v < Vectors; v++)
            totals[v] = fma(splat(plan.weights[tap]), fetch(plan.sources[tap], v), totals[v]);
}

template <class Out, class In>
void resample_slices(const tl_resample_plan &shared, Out *out, const In *in, int64_t taps) {
    parallel_ranges(shared.outer * shared.new_length, divide_up(taps, shared.new_length) * (4 + shared.inner),
                    [&](int64_t begin, int64_t end) {
                        const tl_resample_plan plan = shared;
                        const int64_t inner = plan.inner;
                        const In *from = in + begin / plan.new_length * plan.length * inner;
                        for (int64_t slice = begin, element = begin % plan.new_length; slice < end; slice++) {
                            Out *const to = out + slice * inner;
                            int64_t i = 0;
                            for (Floats totals[4]; i + 4 * kLanes <= inner; i += 4 * kLanes) {
                                add_taps(totals, plan, element, [=](int64_t source, int v) TL_LAMBDA {
                                    return load(from + source * inner + i + v * kLanes);
                                });
                                for (int v = 0; v < 4; v++) store(to + i + v * kLanes, totals[v]);
                            }
                            for (Floats total[1]; i < inner; i += kLanes) {
                                i = smaller(i, inner - kLanes);
                                add_taps(total, plan, element, [=](int64_t source, int) TL_LAMBDA {
                                    return load(from + source * inner + i);
                                });
                                store(to + i, total[0]);
                            }
                            if (++element == plan.new_length) element = 0, from += plan.length * inner;
                        }
                    });
}

// For slices narrower than a vector.
template <class Out, class In>
void resample_lanes(const tl_resample_plan &shared, Out *out, const In *in, int64_t taps) {
    const int64_t inner = shared.inner, old_size = shared.length * inner,
                  new_size = shared.new_length * inner;
    parallel_ranges(
        divide_up(shared.outer, kLanes), kLanes * (old_size + taps * inner), [&](int64_t begin, int64_t end) {
            const tl_resample_plan plan = shared;
            Scratch<Floats> old_storage(whole_vectors(old_size)), new_storage(new_size);
            Floats *const old = old_storage, *const sums = new_storage;
            for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
                const int64_t rows = smaller(kLanes, plan.outer - first);
                read_lanes(old, in + first * old_size, old_size, rows, old_size);
                for (int64_t i = 0; i < inner; i++)
                    for (int64_t element = 0; element < plan.new_length; element++) {
                        Floats total[1];
                        add_taps(total, plan, element,
                                 [=](int64_t source, int) TL_LAMBDA { return old[source * inner + i]; });
                        sums[element * inner + i] = total[0];
                    }
                write_lanes(out + first * new_size, new_size, rows, sums, new_size);
            }
        });
}

} // namespace

int resample(const tl_resample_plan *plan, const tl_address *operands) {
    if (plan->outer == 0 || plan->new_length == 0 || plan->inner == 0) return TL_OK;
    const int64_t taps = plan->starts[plan->new_length];
    with_float_type(plan->out_dtype, [&](auto *out) {
        with_float_type(plan->in_dtype, [&](auto *in) {
            if (plan->inner < kLanes) resample_lanes(*plan, as(out, operands[0]), as(in, operands[1]), taps);
            else resample_slices(*plan, as(out, operands[0]), as(in, operands[1]), taps);
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
