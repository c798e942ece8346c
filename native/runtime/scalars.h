// The 16-bit float formats, and small scalar helpers.
// Everything is `static`: targets include this file, and must not share compiled code.
#pragma once

#include "tensorlib.h"

#define TL_INLINE static inline __attribute__((always_inline))

namespace tl {

struct Half {
    uint16_t bits;
};

struct BrainFloat {
    uint16_t bits;
};

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");

template <class To, class From> TL_INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> TL_INLINE T load_bits(const void *from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

template <class T> TL_INLINE T *at(tl_address address) { return reinterpret_cast<T *>(address); }
TL_INLINE tl_address address_of(const void *p) { return reinterpret_cast<tl_address>(p); }

TL_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
TL_INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
TL_INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
TL_INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

TL_INLINE int64_t size_of(int dtype) {
    constexpr int8_t sizes[] = {1, 1, 1, 2, 4, 8, 2, 4, 8, 2, 2, 4, 8};
    return sizes[dtype];
}

TL_INLINE float widen(float value) { return value; }
TL_INLINE float widen(BrainFloat value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

TL_INLINE float widen(Half value) {
    const uint32_t sign = uint32_t{value.bits & 0x8000u} << 16, magnitude = value.bits & 0x7FFFu;
    uint32_t bits = (magnitude << 13) + (magnitude >= 0x7C00 ? 0x70000000u : 0x38000000u);
    if (magnitude < 0x400) bits = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    return bit_cast<float>(sign | bits);
}

// Rounds once, to nearest even, to a 16-bit format with `Fraction` fraction bits.
template <int Fraction> TL_INLINE uint16_t round_to_16_bits(double value) {
    constexpr int bias = (1 << (14 - Fraction)) - 1;
    constexpr uint64_t infinity = uint64_t{2 * bias + 1} << Fraction;
    const uint64_t bits = bit_cast<uint64_t>(value), magnitude = bits & ~(uint64_t{1} << 63);
    const uint64_t sign = (bits >> 48) & 0x8000;
    if (value != value) return static_cast<uint16_t>(sign | infinity | 1 << (Fraction - 1));
    const int exponent = static_cast<int>(magnitude >> 52) - 1023 + bias;
    const int dropped = 52 - Fraction + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53) return static_cast<uint16_t>(sign);
    const uint64_t significand = (magnitude & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
    const uint64_t nudge = (uint64_t{1} << (dropped - 1)) - 1 + ((significand >> dropped) & 1);
    const uint64_t result = ((significand + nudge) >> dropped) +
                            (static_cast<uint64_t>(exponent < 1 ? 0 : exponent - 1) << Fraction);
    return static_cast<uint16_t>(sign | (result < infinity ? result : infinity));
}

TL_INLINE Half to_half(double value) { return {round_to_16_bits<10>(value)}; }
TL_INLINE BrainFloat to_brain_float(double value) { return {round_to_16_bits<7>(value)}; }

} // namespace tl
