// x86-64 with AVX-512 F, BW, VL and DQ. TL_VNNI adds the dot products of bytes and of shorts.
#pragma once

#ifdef TL_EMULATED
#include "selftest/emulated_x86.h"
#else
// GCC 12 warns about the undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include "simd/x86.h"

namespace tl::TL_TARGET {

typedef float Floats __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));

constexpr int kTileRows = 12;
constexpr int kTileVectors = 2;
constexpr int kDotRows = 6, kDotColumns = 4;
constexpr int kDepthwisePixels = 4, kDepthwiseVectors = 2;
constexpr bool kHasFma = true;
constexpr bool kWidensCheaply = true;
constexpr bool kNarrowingTruncates = true;

TL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
TL_INLINE Factor<Floats> load_factor(const float *from) { return {*from - Floats{}}; }
TL_INLINE Floats at_least(Floats bound, Floats x) { return _mm512_max_ps(bound, x); }
TL_INLINE Floats at_most(Floats bound, Floats x) { return _mm512_min_ps(bound, x); }
TL_INLINE Floats sqrt(Floats x) { return _mm512_sqrt_ps(x); }
TL_INLINE Floats floor(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
TL_INLINE Floats round_even(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }

TL_INLINE float sum_lanes(Floats x) {
    const __m256 half = _mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1);
    __m128 sum = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

TL_INLINE __m512i raw(Ints x) { return bit_cast<__m512i>(x); }
TL_INLINE unsigned lane_bits(Ints mask) { return _mm512_movepi32_mask(raw(mask)); }
TL_INLINE bool any(Ints mask) { return lane_bits(mask) != 0; }

TL_INLINE __m256i load_256(const void *p) { return _mm256_loadu_si256(static_cast<const __m256i *>(p)); }
TL_INLINE void store_256(void *p, __m256i x) { _mm256_storeu_si256(static_cast<__m256i *>(p), x); }

TL_INLINE Ints load_integers(const uint8_t *from) {
    return bit_cast<Ints>(_mm512_cvtepu8_epi32(load_128(from)));
}
TL_INLINE Ints load_integers(const int8_t *from) {
    return bit_cast<Ints>(_mm512_cvtepi8_epi32(load_128(from)));
}
TL_INLINE Ints load_integers(const uint16_t *from) {
    return bit_cast<Ints>(_mm512_cvtepu16_epi32(load_256(from)));
}

TL_INLINE void store_narrow(uint16_t *to, Ints value) { store_256(to, _mm512_cvtepi32_epi16(raw(value))); }
TL_INLINE void store_narrow(uint8_t *to, Ints value) { store_128(to, _mm512_cvtepi32_epi8(raw(value))); }

TL_INLINE Floats load(const Half *from) { return _mm512_cvtph_ps(load_256(from)); }

TL_INLINE void store(Half *to, Floats value) {
    store_256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
}

TL_INLINE void look_up(Half *to, const Half *table, const Half *from) {
    look_up_eight(to, table, from), look_up_eight(to + 8, table, from + 8);
}

// table[index % 32] for each lane.
#define TL_PICKS_OF_32
TL_INLINE Floats pick_of_32(const float *table, Ints index) {
    return _mm512_permutex2var_ps(load_bits<Floats>(table), raw(index), load_bits<Floats>(table + 16));
}

// Four perfect shuffles.
TL_INLINE void transpose(Floats (&rows)[16]) {
    const Ints low{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
#pragma GCC unroll 4
    for (int pass = 0; pass < 4; pass++) {
        Floats zipped[16];
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++)
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], raw(i % 2 ? high : low), rows[i / 2 + 8]);
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++) rows[i] = zipped[i];
    }
}

// ---- Tails. Bytes that are masked out are never accessed, so they cannot fault.
#define TL_MASKED_TAILS

template <class T> TL_INLINE uint64_t tail_mask(int64_t count) {
    return (uint64_t{1} << count * sizeof(T)) - 1;
}

template <class T> TL_INLINE void read_tail(T (&padded)[16], const T *from, int64_t count) {
    const uint64_t mask = tail_mask<T>(count);
    if constexpr (sizeof(T) == 1) store_128(padded, _mm_maskz_loadu_epi8(mask, from));
    else if constexpr (sizeof(T) == 2) store_256(padded, _mm256_maskz_loadu_epi8(mask, from));
    else _mm512_storeu_si512(padded, _mm512_maskz_loadu_epi8(mask, from));
}

template <class T> TL_INLINE void write_tail(T *to, const T (&padded)[16], int64_t count) {
    static_assert(sizeof(T) > 1);
    if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi8(to, tail_mask<T>(count), load_256(padded));
    else _mm512_mask_storeu_epi8(to, tail_mask<T>(count), _mm512_loadu_si512(padded));
}

// ---- Exact integer products.

TL_INLINE Ints load_dot_activations(const void *from) { return Ints{} + load_bits<int32_t>(from); }

#ifdef TL_VNNI
using DotActivation = uint8_t;
constexpr int kDotDepth = 4;
constexpr int kDotOffset = 0;

TL_INLINE Ints load_dot_weights(const int8_t *from) { return load_bits<Ints>(from); }

TL_INLINE Ints dot(Ints sums, Ints activations, Ints weights) {
    return in_register(bit_cast<Ints>(_mm512_dpbusd_epi32(raw(sums), raw(activations), raw(weights))));
}
#else
// As in simd/avx2.h.
TL_INLINE Ints dot_bytes(Ints a, Ints b) { return bit_cast<Ints>(_mm512_maddubs_epi16(raw(a), raw(b))); }
TL_INLINE Ints dot_shorts(Ints a, Ints b) { return bit_cast<Ints>(_mm512_madd_epi16(raw(a), raw(b))); }
TL_INLINE Ints add_pairs(Ints shorts) { return dot_shorts(shorts, Ints{} + 0x10001); }
TL_INLINE Ints low_bytes(const void *from) { return load_bits<Ints>(from) & 0xFF00FF; }
#endif

} // namespace tl::TL_TARGET
