// The vector layer. A target's file defines the vector types and the primitives that need its
// instructions; arithmetic, comparisons and `?:` come from the compiler's vector extensions.
// simd/portable.h documents each primitive.
#pragma once

#include "runtime/scalars.h"

#include TL_SIMD_HEADER

namespace tl::TL_TARGET {

constexpr int kLanes = sizeof(Floats) / sizeof(float);

typedef uint32_t Words __attribute__((vector_size(sizeof(Floats))));
typedef int16_t Shorts __attribute__((vector_size(sizeof(Floats))));
typedef uint16_t UnsignedShorts __attribute__((vector_size(sizeof(Floats))));

// Adding this rounds to an integer, and leaves that integer in the low bits.
constexpr float kRounder = 0x1.8p23f;

TL_INLINE Floats splat(float value) { return value - Floats{}; }
TL_INLINE Floats load(const float *from) { return load_bits<Floats>(from); }
TL_INLINE void store(float *to, Floats value) { __builtin_memcpy(to, &value, sizeof value); }
TL_INLINE void store(int32_t *to, Ints value) { __builtin_memcpy(to, &value, sizeof value); }

TL_INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }
TL_INLINE Floats load(const int32_t *from) { return to_floats(load_bits<Ints>(from)); }
TL_INLINE Floats load(const uint8_t *from) { return to_floats(load_integers(from)); }
TL_INLINE Floats load(const int8_t *from) { return to_floats(load_integers(from)); }

TL_INLINE Floats load(const BrainFloat *from) {
    return bit_cast<Floats>(bit_cast<Words>(load_integers(&from->bits)) << 16);
}

TL_INLINE void store(BrainFloat *to, Floats value) {
    const Words bits = bit_cast<Words>(value);
    const Words rounded = value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1);
    store_narrow(&to->bits, bit_cast<Ints>(rounded >> 16));
}

TL_INLINE Floats abs(Floats x) { return bit_cast<Floats>(bit_cast<Ints>(x) & INT32_MAX); }

// `magnitude` must have a clear sign bit.
TL_INLINE Floats with_sign(Floats magnitude, Floats sign) {
    return bit_cast<Floats>(bit_cast<Ints>(magnitude) | (bit_cast<Ints>(sign) & INT32_MIN));
}

// These propagate a NaN in either operand.
TL_INLINE Floats maximum(Floats a, Floats b) { return a != a ? a : at_least(a, b); }
TL_INLINE Floats minimum(Floats a, Floats b) { return a != a ? a : at_most(a, b); }

TL_INLINE Floats clamp(Floats x, Floats low, Floats high) { return at_most(high, at_least(low, x)); }

TL_INLINE Ints lane_numbers() {
    static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_bits<Ints>(numbers);
}

// Stores the low 16 bits of each lane.
TL_INLINE void store_low_halves(uint16_t *to, Ints value) {
    store_narrow(to, kNarrowingTruncates ? value : value & 0xFFFF);
}

#ifndef TL_NARROWS_PAIRS
TL_INLINE void store_low_halves(uint16_t *to, Ints first, Ints second) {
    store_low_halves(to, first), store_low_halves(to + kLanes, second);
}
#endif

#ifndef TL_SHORT_PRODUCTS
// Each lane holds two 16-bit integers. Adds their two products to the sum, wrapping on overflow.
TL_INLINE Ints add_short_products(Ints sums, Ints a, Ints b) {
    const auto low = [](Ints x) { return bit_cast<Ints>(bit_cast<Words>(x) << 16) >> 16; };
    return bit_cast<Ints>(bit_cast<Words>(sums) + bit_cast<Words>(low(a) * low(b)) +
                          bit_cast<Words>((a >> 16) * (b >> 16)));
}
#endif

template <int Count> TL_INLINE void add_short_row(Ints (&sums)[Count], Ints a, const Ints (&b)[Count]) {
#pragma GCC unroll 4
    for (int v = 0; v < Count; v++) sums[v] = add_short_products(sums[v], a, b[v]);
}

// ---- Tails. The only way in which a kernel touches the last, partial vector of a caller's buffer.

#ifndef TL_MASKED_TAILS
// Copies fewer than 64 bytes in power-of-two pieces, which is far cheaper than a call to memcpy.
TL_INLINE void copy_short(void *to, const void *from, size_t bytes) {
    size_t done = 0;
#pragma GCC unroll 6
    for (size_t piece = sizeof(Floats) / 2; piece > 0; piece /= 2) {
        if (!(bytes & piece)) continue;
        __builtin_memcpy(static_cast<char *>(to) + done, static_cast<const char *>(from) + done, piece);
        done += piece;
    }
}

// Both take fewer than kLanes elements. A target with masks defines its own.
template <class T> TL_INLINE void read_tail(T (&padded)[kLanes], const T *from, int64_t count) {
    __builtin_memset(padded, 0, sizeof padded);
    copy_short(padded, from, count * sizeof(T));
}

template <class T> TL_INLINE void write_tail(T *to, const T (&padded)[kLanes], int64_t count) {
    copy_short(to, padded, count * sizeof(T));
}
#endif

// Loads up to `count` elements; further lanes are zero.
template <class T> TL_INLINE Floats load_some(const T *from, int64_t count) {
    if (__builtin_expect(count >= kLanes, 1)) return load(from);
    T padded[kLanes];
    read_tail(padded, from, count & (kLanes - 1));
    return load(padded);
}

template <class T, class Vector> TL_INLINE void store_some(T *to, Vector value, int64_t count) {
    if (__builtin_expect(count >= kLanes, 1)) return store(to, value);
    T padded[kLanes];
    store(padded, value);
    write_tail(to, padded, count & (kLanes - 1));
}

// Keeps the first `count` lanes, and sets the others to `filler`.
TL_INLINE Floats first_lanes(Floats value, int64_t count, float filler) {
    if (count >= kLanes) return value;
    return lane_numbers() < static_cast<int32_t>(count) ? value : splat(filler);
}

// Calls body(index, lanes) for each vector. `lanes` is the constant kLanes except in the tail.
template <class Body> TL_INLINE void for_each_vector(int64_t count, const Body &body) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) body(i, int64_t{kLanes});
    if (i < count) body(i, (count - i) & (kLanes - 1));
}

#define TL_LAMBDA __attribute__((always_inline))

} // namespace tl::TL_TARGET
