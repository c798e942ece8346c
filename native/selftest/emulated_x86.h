// AVX-512 and AVX-VNNI on a CPU with AVX2, for the self-test alone. SIMDe supplies the intrinsics that
// its version 0.7.4 has. The others follow, written lane by lane from Intel's descriptions.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/storeu.h>

namespace tl::emulated {

template <class T, int Count> struct Lanes {
    T at[Count];
};

template <class To, class From, class Result, class Vector> TL_INLINE Result convert_lanes(Vector vector) {
    const auto from = bit_cast<Lanes<From, 16>>(vector);
    Lanes<To, 16> to;
    for (int i = 0; i < 16; i++) to.at[i] = static_cast<To>(from.at[i]);
    return bit_cast<Result>(to);
}

// Applies the AVX2 form of an instruction to each half of a vector.
template <class Result, class Part, class Vector, class Function>
TL_INLINE Result by_halves(Vector vector, Function function) {
    const auto *parts = reinterpret_cast<const char *>(&vector);
    const decltype(function(Part{})) results[] = {function(load_bits<Part>(parts)),
                                                  function(load_bits<Part>(parts + sizeof(Part)))};
    return load_bits<Result>(results);
}

static __attribute__((noinline, unused)) void copy_masked(void *to, const void *from, uint64_t mask) {
    for (; mask; mask &= mask - 1)
        static_cast<char *>(to)[__builtin_ctzll(mask)] =
            static_cast<const char *>(from)[__builtin_ctzll(mask)];
}

template <class Vector, class Mask> TL_INLINE Vector load_masked(Mask mask, const void *from) {
    Vector vector{};
    copy_masked(&vector, from, mask);
    return vector;
}

template <class Vector, class Mask> TL_INLINE void store_masked(void *to, Mask mask, Vector vector) {
    copy_masked(to, &vector, mask);
}

} // namespace tl::emulated

// clang-format off
#undef _mm512_madd_epi16 // SIMDe's alias has the wrong parameters
#undef _mm256_dpbusd_avx_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_roundscale_ps
#undef _mm512_extractf32x8_ps
#undef _mm_maskz_loadu_epi8
#undef _mm256_maskz_loadu_epi8
#undef _mm512_maskz_loadu_epi8
#undef _mm256_mask_storeu_epi8
#undef _mm512_mask_storeu_epi8

#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_cvtepu8_epi32 emulated::convert_lanes<int32_t, uint8_t, __m512i>
#define _mm512_cvtepi8_epi32 emulated::convert_lanes<int32_t, int8_t, __m512i>
#define _mm512_cvtepu16_epi32 emulated::convert_lanes<int32_t, uint16_t, __m512i>
#define _mm512_cvtepi32_epi16 emulated::convert_lanes<uint16_t, uint32_t, __m256i>
#define _mm512_cvtepi32_epi8 emulated::convert_lanes<uint8_t, uint32_t, __m128i>
#define _mm512_cvtph_ps(x) emulated::by_halves<__m512, __m128i>(x, [](__m128i h) { return _mm256_cvtph_ps(h); })
#define _mm512_cvtps_ph(x, mode) emulated::by_halves<__m256i, __m256>(x, [](__m256 h) { return _mm256_cvtps_ph(h, (mode) & 7); })
#define _mm512_roundscale_ps(x, mode) emulated::by_halves<__m512, __m256>(x, [](__m256 h) { return _mm256_round_ps(h, mode); })
#define _mm512_extractf32x8_ps(x, half) load_bits<__m256>(reinterpret_cast<const char *>(&x) + 32 * (half))
#define _mm_maskz_loadu_epi8 emulated::load_masked<__m128i, uint16_t>
#define _mm256_maskz_loadu_epi8 emulated::load_masked<__m256i, uint32_t>
#define _mm512_maskz_loadu_epi8 emulated::load_masked<__m512i, uint64_t>
#define _mm256_mask_storeu_epi8 emulated::store_masked<__m256i, uint32_t>
#define _mm512_mask_storeu_epi8 emulated::store_masked<__m512i, uint64_t>
// clang-format on
