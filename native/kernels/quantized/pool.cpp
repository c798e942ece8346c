// Max and average pooling of 8-bit levels.
#include "kernels/conv/window.h"
#include "kernels/quantized/levels.h"

namespace tl::TL_TARGET {
namespace {

typedef uint8_t Bytes __attribute__((vector_size(kBlock)));

struct Taps {
    const Tap *list;
    int64_t count, channels;
    uint32_t flip;

    TL_LAMBDA Words read(const uint8_t *in, int64_t t) const {
        return load_bits<Words>(in + list[t].input * channels) ^ flip;
    }

    TL_LAMBDA Words maximum(const uint8_t *in) const {
        Bytes most{};
        for (int64_t t = 0; t < count; t++) {
            const Bytes x = bit_cast<Bytes>(read(in, t));
            most = x > most ? x : most;
        }
        return bit_cast<Words>(most) ^ flip;
    }

    TL_LAMBDA void means(Floats (&to)[4], const uint8_t *in, int32_t zero, float scale, float divisor) const {
        Ints sums[4] = {};
        for (int64_t t = 0; t < count; t++)
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) sums[i] += quarter(read(in, t), i);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            to[i] = to_floats(sums[i] - static_cast<int32_t>(count) * zero) * scale / divisor;
    }
};

} // namespace

int quantized_pool(const tl_quantized_pool_plan *plan, const tl_address *operands) {
    const tl_window &window = plan->window;
    const int64_t channels = window.channels, step = window.stride[2] * channels;
    const BlockRows rows(at<uint8_t>(operands[1]), window.images * volume(window.input), channels);
    const uint8_t *const in = rows.data, flip = flip_of(plan->in.dtype);
    uint8_t *const out = at<uint8_t>(operands[0]);
    const auto pool_run = [=](int64_t number, const Pixel &pixel, int64_t length, const Tap *list,
                              int64_t count) {
        const tl_quantized_pool_plan own = *plan;
        const Taps taps{list, count, channels, flip * kEveryByte};
        const Rounding rounding(own.out);
        const int64_t terms =
            own.pooling == TL_POOL_MEAN_WITH_PADDING ? padded_tap_count(own.window, pixel) : count;
        for (int64_t p = 0; p < length; p++)
            for (int64_t block = 0; block < channels; block += kBlock) {
                const int64_t start = block_start(block, channels);
                uint8_t *to = out + (number + p) * channels + start;
                if (own.pooling == TL_POOL_MAX) {
                    store_block(to, taps.maximum(in + p * step + start), channels);
                    continue;
                }
                Floats means[4];
                taps.means(means, in + p * step + start, own.in.zero + flip, own.in.scale / own.out.scale,
                           larger(terms, 1));
                store_block(to, rounding.block(means), channels);
            }
    };
    parallel_ranges(
        window.images * volume(window.output), channels * most_taps(window) / 4,
        [&](int64_t begin, int64_t end) { for_each_run(window, begin, end, INT64_MAX, pool_run); });
    return TL_OK;
}

} // namespace tl::TL_TARGET
