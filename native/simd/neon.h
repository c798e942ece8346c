// AArch64 Advanced SIMD. TL_DOTPROD, TL_FP16 and TL_FMLAL each add an extension.
// The multiplies by one lane are assembly because compilers broadcast a shared factor instead, which
// takes a slot from the multiply-adds.
#pragma once

#include <arm_neon.h>

namespace tl::TL_TARGET {

typedef float Floats __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));

constexpr int kTileRows = 8;
constexpr int kTileVectors = 3;
constexpr int kDotRows = 6, kDotColumns = 4;
constexpr int kDepthwisePixels = 4, kDepthwiseVectors = 4;
constexpr bool kHasFma = true;
constexpr bool kWidensCheaply = false;
constexpr bool kNarrowingTruncates = true;

TL_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
TL_INLINE float load_factor(const float *from) { return *from; }

TL_INLINE Floats fma(float a, Floats b, Floats c) {
    asm("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(b), "w"(a));
    return c;
}

// Not fmax and fmin, which would give a zero another sign than the other targets do.
TL_INLINE Floats at_least(Floats bound, Floats x) { return vbslq_f32(vcgtq_f32(bound, x), bound, x); }
TL_INLINE Floats at_most(Floats bound, Floats x) { return vbslq_f32(vcltq_f32(bound, x), bound, x); }
TL_INLINE Floats sqrt(Floats x) { return vsqrtq_f32(x); }
TL_INLINE Floats floor(Floats x) { return vrndmq_f32(x); }
TL_INLINE Floats round_even(Floats x) { return vrndnq_f32(x); }
TL_INLINE float sum_lanes(Floats x) { return vaddvq_f32(x); }
TL_INLINE bool any(Ints mask) { return vminvq_s32(mask) != 0; }

TL_INLINE uint32x2_t load_32(const void *from) { return vdup_n_u32(load_bits<uint32_t>(from)); }

TL_INLINE Ints load_integers(const uint16_t *from) {
    return vreinterpretq_s32_u32(vmovl_u16(vld1_u16(from)));
}

TL_INLINE Ints load_integers(const uint8_t *from) {
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(load_32(from))))));
}

TL_INLINE Ints load_integers(const int8_t *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(load_32(from)))));
}

TL_INLINE void store_narrow(uint16_t *to, Ints value) {
    vst1_u16(to, vreinterpret_u16_s16(vmovn_s32(value)));
}

TL_INLINE void store_narrow(uint8_t *to, Ints value) {
    const int16x4_t shorts = vmovn_s32(value);
    const uint32_t bytes = vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
    __builtin_memcpy(to, &bytes, sizeof bytes);
}

TL_INLINE Floats load(const Half *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits))); }

TL_INLINE void store(Half *to, Floats value) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(value)));
}

TL_INLINE void look_up(Half *to, const Half *table, const Half *from) {
    for (int i = 0; i < 4; i++) to[i] = table[from[i].bits];
}

TL_INLINE Floats in_register(Floats x) { return x; }

// Arm's cores notice streams of whole lines by themselves.
TL_INLINE void stream_line(void *to, const void *from) { __builtin_memcpy(to, from, 64); }
TL_INLINE void finish_streaming() {}

TL_INLINE void transpose(Floats (&rows)[4]) {
    const Floats a = vzip1q_f32(rows[0], rows[2]), b = vzip2q_f32(rows[0], rows[2]);
    const Floats c = vzip1q_f32(rows[1], rows[3]), d = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(a, c);
    rows[1] = vzip2q_f32(a, c);
    rows[2] = vzip1q_f32(b, d);
    rows[3] = vzip2q_f32(b, d);
}

// ---- Exact integer products, of signed bytes.

using DotActivation = int8_t;
constexpr int kDotOffset = -128;

#ifdef TL_DOTPROD
constexpr int kDotDepth = 4;

// As a float, the four bytes load straight into a vector register.
TL_INLINE float load_dot_activations(const int8_t *from) { return load_bits<float>(from); }
TL_INLINE int8x16_t load_dot_weights(const int8_t *from) { return vld1q_s8(from); }

TL_INLINE Ints dot(Ints sums, float activations, int8x16_t weights) {
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(activations));
    return sums;
}
#else
constexpr int kDotDepth = 2;

TL_INLINE int8x8_t load_dot_activations(const int8_t *from) {
    return vreinterpret_s8_s16(vdup_n_s16(load_bits<int16_t>(from)));
}
TL_INLINE int8x8_t load_dot_weights(const int8_t *from) { return vld1_s8(from); }

// A product fits 16 bits, and pairs are added in 32.
TL_INLINE Ints dot(Ints sums, int8x8_t activations, int8x8_t weights) {
    return vpadalq_s16(sums, vmull_s8(activations, weights));
}
#endif

// ---- Products of halves. Their factor has to be in one of the first 16 registers.

#if defined(TL_FP16) || defined(TL_FMLAL)
struct HalfFactor {
#ifdef __clang__ // which can ask for such a register only for a whole vector
    float16x8_t value;
    TL_INLINE HalfFactor of(const float16_t *from) { return {vld1q_dup_f16(from)}; }
#else
    float16_t value;
    TL_INLINE HalfFactor of(const float16_t *from) { return {*from}; }
#endif
};

TL_INLINE HalfFactor load_factor(const Half *from) { return HalfFactor::of(at<float16_t>(address_of(from))); }
TL_INLINE float16x4_t load_halves(const Half *from) { return vreinterpret_f16_u16(vld1_u16(&from->bits)); }
#endif

#ifdef TL_FMLAL
TL_INLINE Floats fma(HalfFactor a, float16x4_t b, Floats c) {
    asm("fmlal %0.4s, %1.4h, %2.h[0]" : "+w"(c) : "w"(b), "x"(a.value));
    return c;
}
#endif

#ifdef TL_FP16
using HalfSums = float16x8_t;

TL_INLINE HalfSums load_pair(const Half *low, const Half *high) {
    return vcombine_f16(load_halves(low), load_halves(high));
}

TL_INLINE HalfSums fma(HalfFactor a, HalfSums b, HalfSums c) {
    asm("fmla %0.8h, %1.8h, %2.h[0]" : "+w"(c) : "w"(b), "x"(a.value));
    return c;
}
#endif

} // namespace tl::TL_TARGET
