// Convolution with one filter for each channel, or with narrow groups of as many channels as filters.
// A group's width is a power of two, and it is a sum of depthwise parts: in part d, channel c feeds filter c
// ^ d.
#include "kernels/conv/conv.h"
#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {
namespace {

struct Filters {
    const float *data; // [group][taps][channels]
    int64_t group, stride;
};

// Exchanges each lane with the one whose number differs in the bits of `mask`, which are its lowest.
template <int Mask = 1, class Tile> TL_INLINE void swap_sums(Tile &sums, int64_t mask) {
    if constexpr (Mask < kLanes) {
        if (mask != Mask) return swap_sums<2 * Mask + 1>(sums, mask);
        for_each_sum(sums, [](Floats &sum, int, int) TL_LAMBDA { sum = swap_lanes<Mask>(sum); });
    }
}

// Calls add_part(channel, weights) for each part of the filters at `c`. The sums move to their inputs' lanes,
// since they are fewer.
template <class Tile, class AddPart>
TL_INLINE void add_parts(Tile &sums, const Filters &filters, int64_t c, const AddPart &add_part) {
    if (filters.group == 1) return add_part(c, filters.data + c);
    for (int64_t d = 0, next;; d = next) {
        const int64_t source = c ^ (d & -kLanes);
        add_part(source, filters.data + d * filters.stride + source);
        next = (d + 1) & (filters.group - 1);
        swap_sums(sums, (d ^ next) & (kLanes - 1));
        if (next == 0) return;
    }
}

// Pixels x Vectors of sums, from channel `c` on. Pixels lie `step` elements apart.
template <int Pixels, int Vectors, class T>
TL_INLINE void depthwise_tile(const T *in, int64_t step, const Filters &filters, int64_t channels, int64_t c,
                              const Tap *taps, int64_t tap_count, int64_t lanes, float *sums,
                              int64_t sums_stride) {
    Floats totals[Pixels][Vectors] = {};
    add_parts(totals, filters, c, [&](int64_t source, const float *weight) TL_LAMBDA {
        for (const Tap *tap = taps; tap < taps + tap_count; tap++)
            for_each_sum(totals, [&](Floats &sum, int p, int i) TL_LAMBDA {
                const Floats x = load_some(in + tap->input * channels + source + p * step + i, lanes);
                sum = fma(x, load_some(weight + tap->number * channels + i, lanes), sum);
            });
    });
    store_tile(totals, sums + c, sums_stride);
}

template <int Pixels, int Vectors, class T>
void depthwise_pixels(const T *in, int64_t step, const Filters &filters, int64_t channels, const Tap *taps,
                      int64_t tap_count, float *sums, int64_t sums_stride) {
    int64_t c = 0;
    for (; filters.group <= kLanes && c + Vectors * kLanes <= channels; c += Vectors * kLanes)
        depthwise_tile<Pixels, Vectors>(in, step, filters, channels, c, taps, tap_count, kLanes, sums,
                                        sums_stride);
    for (; c < channels; c += kLanes)
        depthwise_tile<Pixels, 1>(in, step, filters, channels, c, taps, tap_count, channels - c, sums,
                                  sums_stride);
}

template <class T>
void depthwise_range(const tl_window &window, const T *in, const Filters &filters, const Epilogue &epilogue,
                     int64_t begin, int64_t end) {
    const int64_t channels = window.channels, stride = whole_vectors(channels),
                  step = window.stride[2] * channels;
    const int64_t longest = round_up(divide_up(2048, stride), kDepthwisePixels);
    Scratch<float> sums(longest * stride);
    for_each_run(window, begin, end, longest,
                 [&](int64_t number, const Pixel &, int64_t length, const Tap *taps, int64_t count) {
                     int64_t p = 0;
                     for (; p + kDepthwisePixels <= length; p += kDepthwisePixels)
                         depthwise_pixels<kDepthwisePixels, kDepthwiseVectors>(
                             in + p * step, step, filters, channels, taps, count, sums + p * stride, stride);
                     for (; p < length; p++)
                         depthwise_pixels<1, 4>(in + p * step, step, filters, channels, taps, count,
                                                sums + p * stride, stride);
                     epilogue.finish(number, 0, length, channels, sums, stride);
                 });
}

// Neighbouring pixels share their inputs, so a tile of them widens each input once. With five weights and
// an input, this many sums still fit 16 registers.
constexpr int kSlidingPixels = 7;

// `pixels` holds, for each row of the kernel, the inputs that the tile spans.
template <int Width, int Stride, class T>
TL_INLINE void sliding_tile(Floats (&totals)[kSlidingPixels][1], const T *const *pixels, int64_t kernel_rows,
                            const float *weight, int64_t channels, int64_t c, int64_t lanes) {
    constexpr int span = (kSlidingPixels - 1) * Stride + Width;
    for (int64_t row = 0; row < kernel_rows; row++, pixels += span, weight += Width * channels) {
        Floats w[Width];
#pragma GCC unroll 8
        for (int k = 0; k < Width; k++) w[k] = load_some(weight + k * channels, lanes);
#pragma GCC unroll 32
        for (int j = 0; j < span; j++) {
            const Floats x = load_some(pixels[j] + c, lanes);
#pragma GCC unroll 8
            for (int k = 0; k < Width; k++)
                if (j >= k && (j - k) % Stride == 0 && (j - k) / Stride < kSlidingPixels)
                    totals[(j - k) / Stride][0] = fma(x, w[k], totals[(j - k) / Stride][0]);
        }
    }
}

// Tiles `begin` to `end` of a flat image, counted along its rows.
template <int Width, int Stride, class T>
void sliding_range(const tl_window &window, const T *in, const Filters &filters, const Epilogue &epilogue,
                   int64_t begin, int64_t end) {
    constexpr int span = (kSlidingPixels - 1) * Stride + Width;
    const int64_t channels = window.channels, stride = whole_vectors(channels);
    const int64_t across = divide_up(window.output[2], kSlidingPixels), kernel_rows = window.kernel[1];
    Scratch<float> sums(kSlidingPixels * stride);
    Scratch<T> zeros(channels);
    Scratch<const T *> pixels(kernel_rows * span);
    __builtin_memset(zeros, 0, channels * sizeof(T));
    for (int64_t tile = begin; tile < end; tile++) {
        const int64_t line = tile / across, first = tile % across * kSlidingPixels;
        const int64_t top = line % window.output[1] * window.stride[1] - window.pad_before[1];
        const int64_t left = first * Stride - window.pad_before[2], image = line / window.output[1];
        for (int64_t row = 0, y = top; row < kernel_rows; row++, y += window.dilation[1]) {
            const int64_t width = inside(y, window.input[1]) ? window.input[2] : 0;
            const int64_t corner = input_pixel(window, image, 0, y, left);
            for (int j = 0; j < span; j++)
                pixels[row * span + j] = inside(left + j, width) ? in + (corner + j) * channels : zeros;
        }
        const int64_t number = line * window.output[2] + first,
                      length = smaller(kSlidingPixels, window.output[2] - first);
        const int64_t finished = length == kSlidingPixels ? channels / kLanes * kLanes : 0;
        for_each_vector(channels, [&, inputs = static_cast<const T **>(pixels),
                                   to = static_cast<float *>(sums)](int64_t c, int64_t lanes) TL_LAMBDA {
            Floats totals[kSlidingPixels][1] = {};
            add_parts(totals, filters, c, [&](int64_t source, const float *weight) TL_LAMBDA {
                sliding_tile<Width, Stride>(totals, inputs, kernel_rows, weight, channels, source, lanes);
            });
            if (lanes == kLanes && finished) epilogue.finish_tile(number, c, totals);
            else store_tile(totals, to + c, stride);
        });
        if (finished < channels)
            epilogue.finish(number, finished, length, channels - finished, sums + finished, stride);
    }
}

// Null for a window that has no sliding kernel.
template <class T> auto sliding_kernel(const tl_window &window) -> decltype(&sliding_range<3, 1, T>) {
    const bool is_flat =
        window.input[0] == 1 && window.output[0] == 1 && window.kernel[0] == 1 && !window.pad_before[0];
    if (!is_flat || window.dilation[2] != 1 || window.stride[2] > 2) return nullptr;
    const bool steps = window.stride[2] == 2;
    switch (window.kernel[2]) {
    case 3: return steps ? sliding_range<3, 2, T> : sliding_range<3, 1, T>;
    case 5: return steps ? sliding_range<5, 2, T> : sliding_range<5, 1, T>;
    case 7: return steps ? nullptr : sliding_range<7, 1, T>;
    default: return nullptr;
    }
}

template <class T>
void convolve_as(const tl_window &window, const T *in, const Filters &filters, const Epilogue &epilogue) {
    const auto sliding = sliding_kernel<T>(window);
    const int64_t lines = window.images * window.output[0] * window.output[1],
                  pixels = sliding ? kSlidingPixels : 1;
    parallel_ranges(lines * divide_up(window.output[2], pixels), pixels * filters.group * filters.stride,
                    [&](int64_t begin, int64_t end) {
                        (sliding ? sliding : depthwise_range<T>)(window, in, filters, epilogue, begin, end);
                    });
}

} // namespace

void convolve_depthwise(const tl_conv_plan &plan, tl_address in, const float *weight,
                        const Epilogue &epilogue) {
    const Filters filters{weight, plan.filters / plan.groups, volume(plan.window.kernel) * plan.filters};
    with_float_type(plan.in_dtype,
                    [&](auto *type) { convolve_as(plan.window, as(type, in), filters, epilogue); });
}

} // namespace tl::TL_TARGET
