// The least and the greatest of some floats, which are both NaN if any of them is.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

struct Range {
    float low, high;
};

// Floats are sign and magnitude, so three integer extremes of their bits settle the range with no
// widening, and a NaN of either sign shows up beyond an infinity.
template <class T, class Signed, class Unsigned, class SignedVector, class UnsignedVector>
TL_INLINE Range range_by_bits(const T *x, int64_t count) {
    constexpr int lanes = sizeof(SignedVector) / sizeof(T);
    constexpr Unsigned sign = Unsigned{1} << (8 * sizeof(T) - 1);
    constexpr Unsigned infinity = static_cast<Unsigned>(sizeof(T) == 2 ? 0x7C00 : 0x7F800000);
    const auto greater = [](auto a, auto b) TL_LAMBDA { return a > b ? a : b; };
    const auto less = [](auto a, auto b) TL_LAMBDA { return a < b ? a : b; };
    Unsigned top = bit_cast<Unsigned>(*x), bottom = top;
    Signed signed_top = bit_cast<Signed>(*x);
    if (count >= lanes) {
        // The last vector may overlap the one before it.
        UnsignedVector tops = load_bits<UnsignedVector>(x + count - lanes), bottoms = tops;
        SignedVector signed_tops = bit_cast<SignedVector>(tops);
        const auto see = [&](int64_t first, int64_t second) TL_LAMBDA {
            const auto a = load_bits<UnsignedVector>(x + first), b = load_bits<UnsignedVector>(x + second);
            signed_tops = greater(signed_tops, greater(bit_cast<SignedVector>(a), bit_cast<SignedVector>(b)));
            tops = greater(tops, greater(a, b)), bottoms = less(bottoms, less(a, b));
        };
        int64_t i = 0;
#pragma GCC unroll 2
        for (; i + 2 * lanes <= count; i += 2 * lanes) {
            __builtin_prefetch(
                at<char>(address_of(x + i) + 2048)); // the hardware's prefetcher stops at each page
            see(i, i + lanes);
        }
        if (i + lanes <= count) see(i, i);
        Unsigned highs[lanes], lows[lanes];
        Signed signed_highs[lanes];
        __builtin_memcpy(highs, &tops, sizeof tops), __builtin_memcpy(lows, &bottoms, sizeof tops);
        __builtin_memcpy(signed_highs, &signed_tops, sizeof tops);
#pragma GCC unroll 1 // as a loop, it is vectorized
        for (int lane = 0; lane < lanes; lane++) {
            top = greater(top, highs[lane]), bottom = less(bottom, lows[lane]);
            signed_top = greater(signed_top, signed_highs[lane]);
        }
    } else {
        for (int64_t i = 1; i < count; i++) {
            top = greater(top, bit_cast<Unsigned>(x[i])), bottom = less(bottom, bit_cast<Unsigned>(x[i]));
            signed_top = greater(signed_top, bit_cast<Signed>(x[i]));
        }
    }
    if (signed_top > static_cast<Signed>(infinity) || top > (sign | infinity)) return {kNaN, kNaN};
    return {widen(bit_cast<T>(top >= sign ? top : bottom)),
            widen(signed_top >= 0 ? bit_cast<T>(signed_top) : bit_cast<T>(bottom))};
}

TL_INLINE Range range_of(const Half *x, int64_t count) {
    return range_by_bits<Half, int16_t, uint16_t, Shorts, UnsignedShorts>(x, count);
}

TL_INLINE Range range_of(const float *x, int64_t count) {
    return range_by_bits<float, int32_t, uint32_t, Ints, Words>(x, count);
}

} // namespace tl::TL_TARGET
