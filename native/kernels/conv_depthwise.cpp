// Convolution with one filter for each channel.
#include "kernels/conv.h"

namespace tl::TL_TARGET {
namespace {

// Pixels x Vectors of sums. Pixels lie `step` elements apart.
template <int Pixels, int Vectors, class T>
TL_INLINE void depthwise_tile(const T *in, int64_t step, const float *weight, int64_t channels,
                              const Tap *taps, int64_t tap_count, int64_t lanes, float *sums,
                              int64_t sums_stride) {
    Floats totals[Pixels * Vectors] = {};
    for (const Tap *tap = taps; tap < taps + tap_count; tap++)
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; v++) {
            const Floats w = load_some(weight + tap->number * channels + v * kLanes, lanes);
#pragma GCC unroll 8
            for (int p = 0; p < Pixels; p++)
                totals[p * Vectors + v] =
                    fma(load_some(in + tap->input * channels + p * step + v * kLanes, lanes), w,
                        totals[p * Vectors + v]);
        }
#pragma GCC unroll 32
    for (int i = 0; i < Pixels * Vectors; i++)
        store(sums + i / Vectors * sums_stride + i % Vectors * kLanes, totals[i]);
}

template <int Pixels, int Vectors, class T>
void depthwise_pixels(const T *in, int64_t step, const float *weight, int64_t channels, const Tap *taps,
                      int64_t tap_count, float *sums, int64_t sums_stride) {
    int64_t c = 0;
    for (; c + Vectors * kLanes <= channels; c += Vectors * kLanes)
        depthwise_tile<Pixels, Vectors>(in + c, step, weight + c, channels, taps, tap_count, kLanes, sums + c,
                                        sums_stride);
    for (; c < channels; c += kLanes)
        depthwise_tile<Pixels, 1>(in + c, step, weight + c, channels, taps, tap_count, channels - c, sums + c,
                                  sums_stride);
}

template <class T>
void depthwise_range(const tl_window &window, const T *in, const float *weight, const Epilogue &epilogue,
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
                             in + p * step, step, weight, channels, taps, count, sums + p * stride, stride);
                     for (; p < length; p++)
                         depthwise_pixels<1, 4>(in + p * step, step, weight, channels, taps, count,
                                                sums + p * stride, stride);
                     epilogue.finish(number, 0, length, channels, sums, stride);
                 });
}

} // namespace

void convolve_depthwise(const tl_conv_plan &plan, tl_address in, const float *weight,
                        const Epilogue &epilogue) {
    const tl_window &window = plan.window;
    parallel_ranges(window.images * volume(window.output), window.channels * volume(window.kernel),
                    [&](int64_t begin, int64_t end) {
                        with_float_type(plan.in_dtype, [&](auto *type) {
                            depthwise_range(window, as(type, in), weight, epilogue, begin, end);
                        });
                    });
}

} // namespace tl::TL_TARGET
