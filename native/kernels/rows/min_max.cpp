// The range of a buffer in one pass, and the dynamic quantization that is built on it.
#include "kernels/elementwise/vector_math.h"
#include "kernels/rows/range.h"

namespace tl::TL_TARGET {
namespace {

Range find_range(int dtype, int64_t count, tl_address in) {
    if (count == 0) return {kInfinity, -kInfinity};
    const int64_t pieces = smaller(divide_up(count * size_of(dtype), 65536), thread_count());
    Scratch<float> ends(2 * pieces);
    parallel_for(pieces, [&](int64_t piece) {
        const int64_t begin = count * piece / pieces, end = count * (piece + 1) / pieces;
        with_float_type(dtype, [&](auto *type) {
            const Range range = range_of(as(type, in) + begin, end - begin);
            ends[2 * piece] = range.low, ends[2 * piece + 1] = range.high;
        });
    });
    return range_of(static_cast<float *>(ends), 2 * pieces);
}

template <class T, class Divide>
TL_INLINE void quantize_by(uint8_t *out, const T *in, int64_t count, int zero, const Divide &divide) {
    const Floats low = splat(static_cast<float>(-zero)), high = splat(255.0f - zero);
    const Ints offset = zero - bit_cast<Ints>(splat(kRounder));
    for_each_vector(count, [&](int64_t i, int64_t lanes) TL_LAMBDA {
        const Floats level = clamp(divide(load_some(in + i, lanes)), low, high);
        const Ints bytes = bit_cast<Ints>(level + kRounder) + offset;
        if (lanes == kLanes) store_narrow(out + i, bytes);
        else
            for (int lane = 0; lane < lanes; lane++) out[i + lane] = static_cast<uint8_t>(bytes[lane]);
    });
}

// Multiplying by the reciprocal can move a tie. One correction by the exact remainder makes it the true
// quotient, unless that remainder underflows.
template <class T> void quantize(uint8_t *out, const T *in, int64_t count, float scale, int zero) {
    if (!kHasFma || scale < 0x1p-60f || scale > 0x1p60f)
        return quantize_by(out, in, count, zero, [=](Floats x) TL_LAMBDA { return x / scale; });
    quantize_by(out, in, count, zero,
                [reciprocal = splat(1 / scale), negated = splat(-scale)](Floats x) TL_LAMBDA {
                    const Floats estimate = x * reciprocal;
                    return fma(fma(estimate, negated, x), reciprocal, estimate);
                });
}

} // namespace

int min_max(int dtype, int64_t count, tl_address in, tl_address low, tl_address high) {
    const Range range = find_range(dtype, count, in);
    write_floats(dtype, low, &range.low, 1);
    write_floats(dtype, high, &range.high, 1);
    return TL_OK;
}

int dynamic_quantize(int dtype, int64_t count, tl_address in, tl_address out, tl_address scale_out,
                     tl_address zero_point) {
    const Range range = find_range(dtype, count, in);
    const float low = range.low > 0 ? 0 : range.low, high = range.high < 0 ? 0 : range.high;
    float scale = (high - low) / 255;
    if (scale == 0) scale = high == low ? 1 : __FLT_DENORM_MIN__;
    // The width of a finite range can overflow where its 255th part does not.
    if (scale == kInfinity) scale = high / 255 - low / 255;
    *at<float>(scale_out) = scale;
    if (!(scale < kInfinity)) {
        *at<uint8_t>(zero_point) = 0;
        __builtin_memset(at<uint8_t>(out), 0, count);
        return TL_OK;
    }
    const int zero = static_cast<int>(__builtin_rintf(__builtin_fminf(-low / scale, 255)));
    *at<uint8_t>(zero_point) = static_cast<uint8_t>(zero);
    parallel_ranges(divide_up(count, 64), 2 * 64, [&](int64_t begin, int64_t end) {
        with_float_type(dtype, [&](auto *type) {
            quantize(at<uint8_t>(out) + 64 * begin, as(type, in) + 64 * begin,
                     smaller(64 * end, count) - 64 * begin, scale, zero);
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
