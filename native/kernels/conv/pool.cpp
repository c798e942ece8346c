// Max and average pooling.
#include "kernels/conv/window.h"

namespace tl::TL_TARGET {
namespace {

template <bool Max, class T>
void pool_pixel(float *to, const T *in, int64_t channels, const Tap *taps, int64_t count, float divisor) {
    for_each_vector(channels, [=](int64_t c, int64_t lanes) TL_LAMBDA {
        Floats total = splat(Max ? -kInfinity : 0);
        Ints is_nan{};
        for (const Tap *tap = taps; tap < taps + count; tap++) {
            const Floats x = load_some(in + tap->input * channels + c, lanes);
            total = Max ? at_least(total, x) : total + x;
            is_nan |= x != x;
        }
        store(to + c, Max ? (is_nan ? splat(kNaN) : total) : total / divisor);
    });
}

} // namespace

int pool(const tl_window *window, int pooling, int in_dtype, int out_dtype, tl_address out, tl_address in) {
    const int64_t channels = window->channels, step = window->stride[2] * channels;
    parallel_ranges(
        window->images * volume(window->output), channels * most_taps(*window),
        [&](int64_t begin, int64_t end) {
            Scratch<float> row(whole_vectors(channels));
            for_each_run(
                *window, begin, end, INT64_MAX,
                [&](int64_t number, const Pixel &pixel, int64_t length, const Tap *taps, int64_t count) {
                    const float divisor = pooling == TL_POOL_MEAN ? count
                                          : pooling == TL_POOL_MEAN_WITH_PADDING
                                              ? padded_tap_count(*window, pixel)
                                              : 1;
                    for (int64_t p = 0; p < length; p++) {
                        with_float_type(in_dtype, [&](auto *type) {
                            const auto *data = as(type, in) + p * step;
                            if (pooling == TL_POOL_MAX)
                                pool_pixel<true>(row, data, channels, taps, count, divisor);
                            else pool_pixel<false>(row, data, channels, taps, count, divisor);
                        });
                        write_floats(out_dtype, out + (number + p) * channels * size_of(out_dtype), row,
                                     channels);
                    }
                });
        });
    return TL_OK;
}

} // namespace tl::TL_TARGET
