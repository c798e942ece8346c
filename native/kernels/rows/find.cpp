// argmin and argmax: the first position of the extreme, or of a NaN.
#include "kernels/rows/lanes.h"
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

// Each lane's greatest value so far, and the first place that held it.
struct Leaders {
    Floats values;
    Ints places;

    TL_LAMBDA void see(Floats x, int64_t place) {
        const Ints leads = ~(x <= values) & (values == values);
        values = leads ? x : values, places = leads ? static_cast<int32_t>(place) + Ints{} : places;
    }
};

template <class T> int64_t find_in_row(const T *row, int64_t length, float sign) {
    const auto vector_at = [=](int64_t i) TL_LAMBDA {
        if (i + kLanes <= length) return load(row + i) * sign;
        return first_lanes(load_some(row + i, length - i) * sign, length - i, -kInfinity);
    };
    Leaders leaders{vector_at(0), {}};
    for (int64_t i = kLanes; i < length; i += kLanes) leaders.see(vector_at(i), i);
    const Ints are_nan = leaders.values != leaders.values;
    const Ints are_best = any(are_nan) ? are_nan : leaders.values == max_lane(leaders.values);
    const Ints places = are_best ? leaders.places + lane_numbers() : INT32_MAX + Ints{};
    int64_t first = INT32_MAX;
    for (int lane = 0; lane < kLanes; lane++) first = smaller(first, places[lane]);
    return first;
}

template <class T>
void find_in_columns(int64_t *out, const T *top, int64_t length, int64_t stride, int64_t lanes, float sign) {
    Leaders leaders{load_some(top, lanes) * sign, {}};
    for (int64_t i = 1; i < length; i++) leaders.see(load_some(top + i * stride, lanes) * sign, i);
    for (int lane = 0; lane < lanes; lane++) out[lane] = leaders.places[lane];
}

template <class T>
void find_in_short_rows(int64_t *out, const T *in, int64_t rows, int64_t length, float sign) {
    parallel_ranges(divide_up(rows, kLanes), 2 * kLanes * whole_vectors(length),
                    [=](int64_t begin, int64_t end) {
                        for (int64_t row = begin * kLanes; row < end * kLanes; row += kLanes) {
                            Floats columns[kShortRow];
                            read_short_rows(columns, in + row * length, rows - row, length);
                            find_in_columns(out + row, reinterpret_cast<float *>(columns), length, kLanes,
                                            smaller(kLanes, rows - row), sign);
                        }
                    });
}

// Flipping every bit reverses the order of integers.
void find_integers(const tl_reduce_plan &plan, int64_t *out, const int64_t *in) {
    const int64_t length = plan.length, inner = plan.inner, flip = plan.reduction == TL_MAX ? 0 : -1;
    parallel_ranges(plan.outer * inner, 4 * length, [=](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; task++) {
            const int64_t *const top = in + task / inner * length * inner + task % inner;
            int64_t best = *top ^ flip, place = 0;
            for (int64_t i = 1; i < length; i++)
                if (const int64_t value = top[i * inner] ^ flip; value > best) best = value, place = i;
            out[task] = place;
        }
    });
}

} // namespace

int find_extreme(const tl_reduce_plan *plan, tl_address out, tl_address in) {
    if (plan->in_dtype == TL_INT64) return find_integers(*plan, at<int64_t>(out), at<int64_t>(in)), TL_OK;
    const int64_t length = plan->length, inner = plan->inner, across = divide_up(inner, kLanes);
    const float sign = plan->reduction == TL_MAX ? 1 : -1;
    if (inner == 1 && length <= kShortRow) {
        with_float_type(plan->in_dtype, [&](auto *type) {
            find_in_short_rows(at<int64_t>(out), as(type, in), plan->outer, length, sign);
        });
        return TL_OK;
    }
    parallel_ranges(
        plan->outer * across, 2 * length * smaller(inner, kLanes), [&](int64_t begin, int64_t end) {
            with_float_type(plan->in_dtype, [&](auto *type) {
                for (int64_t task = begin; task < end; task++) {
                    const int64_t outer = task / across, first = task % across * kLanes;
                    const auto *top = as(type, in) + outer * length * inner + first;
                    int64_t *to = at<int64_t>(out) + outer * inner + first;
                    if (inner == 1) *to = find_in_row(top, length, sign);
                    else find_in_columns(to, top, length, inner, smaller(kLanes, inner - first), sign);
                }
            });
        });
    return TL_OK;
}

} // namespace tl::TL_TARGET
