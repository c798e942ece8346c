// A quantized convolution with one filter for each channel. Two taps at a time make a 16-bit dot product.
#include "kernels/quantized/conv.h"

namespace tl::TL_TARGET {
namespace {

// For each quarter of a block of channels: two taps' weights less their zero points, or all taps' sums.
// A block's pairs of taps are followed by its sums.
struct Quarters {
    Ints each[4];
};

// How much of the input one run of pixels may step over, and how many it may have.
constexpr int64_t kRunBytes = 8192, kLongestRun = 32;

// Adds two taps of a block, whose bytes are in `a` and `b`.
TL_INLINE void add_taps(Ints (&sums)[4], Words a, Words b, const Quarters &weights) {
    const auto join = [](Words low, Words high) TL_LAMBDA {
        const Shorts is_low = bit_cast<Shorts>(Words{} + 0xFFFF);
        return is_low < 0 ? bit_cast<UnsignedShorts>(low) : bit_cast<UnsignedShorts>(high);
    };
    const UnsignedShorts halves[] = {join(a, b << 16), join(a >> 16, b)};
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        sums[i] = add_short_products(
            sums[i], bit_cast<Ints>(i % 2 ? halves[i / 2] >> 8 : halves[i / 2] & 0xFF), weights.each[i]);
}

// Pixels that follow one another in a row, so that their taps lie `step` apart.
struct Run {
    int64_t first, count, step;
    const uint8_t *const *taps;
};

struct Depthwise {
    const QuantizedConv &conv;
    const FilterTerms *all_terms;
    int64_t pairs;

    // All sums are made before any is finished: a pixel by itself is one long chain of latencies.
    template <bool IsSigned> void convolve(const Run &run) const {
        const int64_t channels = conv.plan.filters;
        Quarters sums[kLongestRun];
        for (int64_t block = 0; block * kBlock < channels; block++) {
            const int64_t start = block_start(block * kBlock, channels);
            const Quarters *weights = at<Quarters>(conv.weights) + block * (pairs + 1);
            const FilterTerms *terms = all_terms + 4 * block;
            int64_t p = 0;
            for (; p + 2 <= run.count; p += 2)
                sum<IsSigned, 2>(sums + p, run, p * run.step + start, weights, terms);
            if (p < run.count) sum<IsSigned, 1>(sums + p, run, p * run.step + start, weights, terms);
            finish(sums, run.count, run.first * channels + start, terms);
        }
    }

    template <bool IsSigned, int Pixels>
    TL_LAMBDA void sum(Quarters *to, const Run &run, int64_t offset, const Quarters *weights,
                       const FilterTerms *terms) const {
        constexpr uint32_t flip = IsSigned ? 0x80 * kEveryByte : 0;
        Ints sums[Pixels][4];
#pragma GCC unroll 8
        for (int i = 0; i < 4 * Pixels; i++) sums[i / 4][i % 4] = bit_cast<Ints>(terms[i % 4].offset);
        for (int64_t t = 0; t < pairs; t++)
#pragma GCC unroll 2
            for (int p = 0; p < Pixels; p++) {
                const auto read = [&](int64_t tap) TL_LAMBDA {
                    return load_bits<Words>(run.taps[tap] + offset + p * run.step) ^ flip;
                };
                add_taps(sums[p], read(2 * t), read(2 * t + 1), weights[t]);
            }
#pragma GCC unroll 8
        for (int i = 0; i < 4 * Pixels; i++) to[i / 4].each[i % 4] = sums[i / 4][i % 4];
    }

    TL_LAMBDA void finish(Quarters *sums, int64_t count, int64_t place, const FilterTerms *terms) const {
        const int64_t channels = conv.plan.filters;
        const tl_address out = conv.out;
        if (size_of(conv.plan.out_dtype) == 1) {
            const Rounding rounding(conv.out_levels);
            for (int64_t p = 0; p < count; p++) {
                Floats scaled[4];
#pragma GCC unroll 4
                for (int i = 0; i < 4; i++) scaled[i] = terms[i].scaled(sums[p].each[i]);
                store_block(at<uint8_t>(out) + place + p * channels, rounding.block(scaled), channels);
            }
            return;
        }
        for (int64_t p = 0; p < count; p++) {
            Ints(&bits)[4] = sums[p].each;
            for (int i = 0; conv.plan.out_dtype == TL_FLOAT32 && i < 4; i++)
                bits[i] = bit_cast<Ints>(terms[i].scaled(bits[i]));
            for (int c = 0; c < smaller(kBlock, channels); c++)
                at<int32_t>(out)[place + p * channels + c] = bits[c % 4][c / 4];
        }
    }
};

} // namespace

int64_t pack_for_depthwise(const tl_pack_quantized_plan &plan, tl_address out, const uint8_t *weights,
                           const int32_t *zeros) {
    const int64_t pairs = divide_up(plan.depth, 2), blocks = divide_up(plan.filters, kBlock);
    const int64_t bytes = blocks * (pairs + 1) * sizeof(Quarters);
    if (!out) return bytes;
    __builtin_memset(at<char>(out), 0, bytes);
    const uint8_t flip = flip_of(plan.dtype);
    for (int64_t block = 0; block < blocks; block++)
        for (int c = 0; c < smaller(kBlock, plan.filters); c++) {
            const int64_t filter = block_start(block * kBlock, plan.filters) + c,
                          lane = c % 4 * kLanes + c / 4;
            const Quarters *to = at<Quarters>(out) + block * (pairs + 1);
            for (int64_t t = 0; t < plan.depth; t++) {
                const int32_t centred = (weights[filter * plan.depth + t] ^ flip) - flip - zeros[filter];
                at<int16_t>(address_of(to + t / 2))[2 * lane + t % 2] = static_cast<int16_t>(centred);
                at<uint32_t>(address_of(to + pairs))[lane] += centred;
            }
        }
    return bytes;
}

void convolve_quantized_depthwise(const QuantizedConv &conv) {
    const tl_window &window = conv.plan.window;
    const int64_t channels = window.channels, pairs = divide_up(volume(window.kernel), 2);
    const int64_t blocks = divide_up(channels, kBlock), step = window.stride[2] * channels;
    Scratch<FilterTerms> terms(4 * blocks);
    for (int64_t block = 0; block < blocks; block++)
        for (int i = 0; i < 4; i++) {
            const int64_t first = block_start(block * kBlock, channels) + i;
            const Ints sums = at<Quarters>(conv.weights)[block * (pairs + 1) + pairs].each[i];
            terms[4 * block + i] =
                conv.terms(first, 4, divide_up(channels - first, 4), bit_cast<Words>(sums) * conv.in_zero);
        }
    const BlockRows in(conv.in, window.images * volume(window.input), channels);
    // Taps on the padding read the zero point, for the length of a whole run.
    const int64_t longest = larger(1, smaller(kRunBytes / step / 2 * 2, kLongestRun)),
                  padding_bytes = (longest - 1) * step + channels + kBlock;
    Scratch<uint8_t> padding(padding_bytes);
    __builtin_memset(padding, conv.in_zero ^ conv.in_flip, padding_bytes);
    const Depthwise kernel{conv, terms, pairs};
    const auto convolve = conv.in_flip ? &Depthwise::convolve<true> : &Depthwise::convolve<false>;
    parallel_ranges(
        window.images * volume(window.output), channels * pairs / 2, [&](int64_t begin, int64_t end) {
            Scratch<const uint8_t *> taps(2 * pairs);
            for_each_run(
                window, begin, end, longest,
                [&](int64_t number, const Pixel &, int64_t length, const Tap *on_input, int64_t count) {
                    for (int64_t t = 0; t < 2 * pairs; t++) taps[t] = padding;
                    for (int64_t t = 0; t < count; t++)
                        taps[on_input[t].number] = in.data + on_input[t].input * channels;
                    (kernel.*convolve)({number, length, step, taps});
                });
        });
}

} // namespace tl::TL_TARGET
