// Batch normalization by given statistics.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kPiece = 8192; // of a large plane

template <class Out, class In>
void standardize(const tl_normalize_channels_plan &plan, Out *out, const In *in, const float *means,
                 const float *gains, const float *biases) {
    const int64_t channels = plan.channels, inner = plan.inner, pieces = divide_up(inner, kPiece);
    if (inner == 1)
        return parallel_ranges(plan.outer, channels, [=](int64_t begin, int64_t end) {
            for (int64_t row = begin * channels; row < end * channels; row += channels)
                for_each_vector(channels, [=](int64_t i, int64_t lanes) TL_LAMBDA {
                    const Floats centred = load_some(in + row + i, lanes) - load(means + i);
                    store_some(out + row + i, centred * load(gains + i) + load(biases + i), lanes);
                });
        });
    parallel_ranges(plan.outer * channels * pieces, 16 + inner / pieces, [=](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; task++) {
            const int64_t plane = task / pieces, left = task % pieces * kPiece, first = plane * inner + left;
            const int64_t channel = plane % channels;
            const float mean = means[channel], gain = gains[channel], bias = biases[channel];
            for_each_vector(smaller(kPiece, inner - left), [=](int64_t i, int64_t lanes) TL_LAMBDA {
                store_some(out + first + i, (load_some(in + first + i, lanes) - mean) * gain + bias, lanes);
            });
        }
    });
}

} // namespace

int normalize_channels(const tl_normalize_channels_plan *plan, const tl_address *operands) {
    const int64_t room = whole_vectors(plan->channels);
    Scratch<float> terms(4 * room);
    for (int i = 0; i < 4; i++) {
        fill(terms + i * room, i == 3 ? -0.0f : 1, room);
        if (operands[2 + i])
            read_floats(terms + i * room, plan->term_dtypes[i], operands[2 + i], plan->channels);
    }
    float *const variances = terms + room, *const gains = terms + 2 * room;
    for (int64_t i = 0; i < room; i += kLanes)
        store(gains + i, load(gains + i) / sqrt(load(variances + i) + plan->epsilon));
    with_float_type(plan->out_dtype, [&](auto *out) {
        with_float_type(plan->in_dtype, [&](auto *in) {
            standardize(*plan, as(out, operands[0]), as(in, operands[1]), terms, gains, terms + 3 * room);
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
