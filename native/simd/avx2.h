// x86-64 with AVX2, FMA and F16C. TL_VNNI adds the dot products of bytes and of shorts of AVX-VNNI.
#pragma once

#if defined(TL_EMULATED) && defined(TL_VNNI)
#include "selftest/emulated_x86.h"
#else
#include <immintrin.h>
#endif

#include "simd/x86.h"

namespace tl::TL_TARGET {

typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));

constexpr int kTileRows = 6;
constexpr int kTileVectors = 2;
constexpr int kDotRows = 4, kDotColumns = 3;
constexpr int kDepthwisePixels = 4, kDepthwiseVectors = 2;
constexpr bool kHasFma = true;
constexpr bool kWidensCheaply = true;
constexpr bool kNarrowingTruncates = false;

TL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
TL_INLINE Factor<Floats> load_factor(const float *from) { return {*from - Floats{}}; }
TL_INLINE Floats at_least(Floats bound, Floats x) { return _mm256_max_ps(bound, x); }
TL_INLINE Floats at_most(Floats bound, Floats x) { return _mm256_min_ps(bound, x); }
TL_INLINE Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
TL_INLINE Floats floor(Floats x) { return _mm256_floor_ps(x); }
TL_INLINE Floats round_even(Floats x) { return _mm256_round_ps(x, _MM_FROUND_NO_EXC); }

TL_INLINE float sum_lanes(Floats x) {
    __m128 sum = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

TL_INLINE unsigned lane_bits(Ints mask) { return _mm256_movemask_ps(bit_cast<Floats>(mask)); }
TL_INLINE bool any(Ints mask) { return lane_bits(mask) != 0; }

TL_INLINE Ints load_integers(const uint8_t *from) {
    return bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

TL_INLINE Ints load_integers(const int8_t *from) {
    return bit_cast<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}

TL_INLINE Ints load_integers(const uint16_t *from) {
    return bit_cast<Ints>(_mm256_cvtepu16_epi32(load_128(from)));
}

TL_INLINE __m128i narrow_to_16(Ints value) {
    const __m256i wide = bit_cast<__m256i>(value);
    return _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
}

TL_INLINE void store_narrow(uint16_t *to, Ints value) { store_128(to, narrow_to_16(value)); }

TL_INLINE void store_narrow(uint8_t *to, Ints value) {
    const __m128i shorts = narrow_to_16(value);
    _mm_storeu_si64(to, _mm_packus_epi16(shorts, shorts));
}

#define TL_NARROWS_PAIRS
TL_INLINE void store_low_halves(uint16_t *to, Ints first, Ints second) {
    const __m256i mixed =
        _mm256_packus_epi32(bit_cast<__m256i>(first & 0xFFFF), bit_cast<__m256i>(second & 0xFFFF));
    _mm256_storeu_si256(reinterpret_cast<__m256i *>(to), _mm256_permute4x64_epi64(mixed, 0xD8));
}

TL_INLINE Floats load(const Half *from) { return _mm256_cvtph_ps(load_128(from)); }

TL_INLINE void store(Half *to, Floats value) {
    store_128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

TL_INLINE void look_up(Half *to, const Half *table, const Half *from) { look_up_eight(to, table, from); }

TL_INLINE void transpose(Floats (&rows)[8]) {
    Floats pairs[8], quads[8];
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    for (int i = 0; i < 4; i++) {
        const int first = i / 2 * 4 + i % 2;
        quads[2 * i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[2 * i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xEE);
    }
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

// ---- Exact integer products.

TL_INLINE __m256i raw(Ints x) { return bit_cast<__m256i>(x); }
TL_INLINE Ints load_dot_activations(const void *from) { return Ints{} + load_bits<int32_t>(from); }

#ifdef TL_VNNI
using DotActivation = uint8_t;
constexpr int kDotDepth = 4;
constexpr int kDotOffset = 0;

TL_INLINE Ints load_dot_weights(const int8_t *from) { return load_bits<Ints>(from); }

TL_INLINE Ints dot(Ints sums, Ints activations, Ints weights) {
    return in_register(bit_cast<Ints>(_mm256_dpbusd_avx_epi32(raw(sums), raw(activations), raw(weights))));
}
#else
// Products added in pairs: of unsigned and signed bytes, which saturates at 16 bits, and of shorts.
TL_INLINE Ints dot_bytes(Ints a, Ints b) { return bit_cast<Ints>(_mm256_maddubs_epi16(raw(a), raw(b))); }
TL_INLINE Ints dot_shorts(Ints a, Ints b) { return bit_cast<Ints>(_mm256_madd_epi16(raw(a), raw(b))); }

// Both products before both sums: a Zen 3 then keeps its multipliers 5% busier.
TL_INLINE void add_short_row(Ints (&sums)[2], Ints a, const Ints (&b)[2]) {
    Ints first;
    asm("vpmaddwd %4, %3, %2\n\tvpmaddwd %5, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
        : "+x"(sums[0]), "+x"(sums[1]), "=&x"(first), "+&x"(a)
        : "x"(b[0]), "x"(b[1]));
}

// The constants of the next two stay in memory, since a tile leaves no register for them.
TL_INLINE Ints add_pairs(Ints shorts) {
    static constexpr Ints ones = Ints{} + 0x10001;
    asm("vpmaddwd %1, %0, %0" : "+x"(shorts) : "m"(ones));
    return shorts;
}

// Loads shorts, and keeps the low byte of each.
TL_INLINE Ints low_bytes(const void *from) {
    static constexpr Ints mask = Ints{} + 0xFF00FF;
    Ints shorts = load_bits<Ints>(from);
    asm("vpand %1, %0, %0" : "+x"(shorts) : "m"(mask));
    return shorts;
}
#endif

// ---- Bytes from floats. One vector narrows slowly, and four at once quickly.
#define TL_PACKS_LEVELS

// max(round(min(x, high)) + zero, lowest) ^ flip. Each half holds four levels of every vector in turn.
TL_INLINE Ints pack_levels(const Floats (&x)[4], Floats high, int zero, int lowest, int flip) {
    __m256i shorts[2];
    for (int i = 0; i < 2; i++)
        shorts[i] = _mm256_add_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(at_most(x[2 * i], high)),
                                                        _mm256_cvtps_epi32(at_most(x[2 * i + 1], high))),
                                     _mm256_set1_epi16(zero));
    const __m256i levels = _mm256_packus_epi16(shorts[0], shorts[1]);
    return bit_cast<Ints>(_mm256_max_epu8(levels, _mm256_set1_epi8(lowest)) ^ _mm256_set1_epi8(flip));
}

// Each lane gets its own level of all four vectors.
TL_INLINE Ints interleave_levels(Ints packed) {
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return bit_cast<Ints>(_mm256_shuffle_epi8(raw(packed), _mm256_broadcastsi128_si256(order)));
}

// Each row gets the levels of two vectors.
TL_INLINE void store_level_rows(uint8_t *first, uint8_t *second, Ints packed) {
    const __m256i rows = _mm256_permutevar8x32_epi32(raw(packed), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store_128(first, _mm256_castsi256_si128(rows)), store_128(second, _mm256_extracti128_si256(rows, 1));
}

} // namespace tl::TL_TARGET
