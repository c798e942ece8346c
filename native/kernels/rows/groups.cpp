// Group normalization. A group is too long to be widened into L1, so each pass reads the input itself.
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

template <class T, class Term> TL_INLINE float mean_of(const T *x, int64_t count, const Term &term) {
    const int64_t whole = count / kLanes * kLanes, rest = count - whole;
    const float tail = sum_lanes(first_lanes(term(load_some(x + whole, rest)), rest, 0));
    return (sum_of(whole, [=](int64_t i) TL_LAMBDA { return term(load(x + i)); }) + tail) / count;
}

template <class Out, class In>
void normalize_group(const tl_normalize_groups_plan &plan, Out *out, const In *in, const float *weights,
                     const float *biases) {
    const int64_t positions = plan.positions, count = plan.channels * positions;
    const float mean = mean_of(in, count, [](Floats x) TL_LAMBDA { return x; });
    const float variance = mean_of(in, count, [=](Floats x) TL_LAMBDA { return (x - mean) * (x - mean); });
    const float factor = 1 / __builtin_sqrtf(variance + plan.epsilon);
    for (int64_t channel = 0; channel < plan.channels; channel++, in += positions, out += positions) {
        const Floats gain = splat(weights ? factor * weights[channel] : factor),
                     bias = splat(biases ? biases[channel] : -0.0f);
        for_each_vector(positions, [=](int64_t i, int64_t lanes) TL_LAMBDA {
            store_some(out + i, fma(load_some(in + i, lanes) - mean, gain, bias), lanes);
        });
    }
}

} // namespace

int normalize_groups(const tl_normalize_groups_plan *plan, const tl_address *operands) {
    const int64_t size = plan->channels * plan->positions;
    parallel_ranges(size ? plan->images * plan->groups : 0, 3 * size, [&](int64_t begin, int64_t end) {
        with_float_type(plan->out_dtype, [&](auto *out) {
            with_float_type(plan->in_dtype, [&](auto *in) {
                for (int64_t group = begin; group < end; group++) {
                    const auto own = [&](tl_address all) {
                        return all ? at<float>(all) + group % plan->groups * plan->channels : nullptr;
                    };
                    normalize_group(*plan, as(out, operands[0]) + group * size,
                                    as(in, operands[1]) + group * size, own(operands[2]), own(operands[3]));
                }
            });
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
