// AArch64 Advanced SIMD.
#pragma once

#include <arm_neon.h>

namespace tl::TL_TARGET {

typedef float Floats __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));

constexpr int kTileRows = 8;
constexpr int kTileVectors = 3;
constexpr bool kHasFma = true;

TL_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
TL_INLINE Floats at_least(Floats bound, Floats x) { return vmaxq_f32(bound, x); }
TL_INLINE Floats at_most(Floats bound, Floats x) { return vminq_f32(bound, x); }
TL_INLINE Floats sqrt(Floats x) { return vsqrtq_f32(x); }
TL_INLINE Floats floor(Floats x) { return vrndmq_f32(x); }
TL_INLINE Floats round_even(Floats x) { return vrndnq_f32(x); }
TL_INLINE float sum_lanes(Floats x) { return vaddvq_f32(x); }
TL_INLINE bool any(Ints mask) { return vminvq_s32(mask) != 0; }

template <class T> TL_INLINE Ints load_integers(const T *from) {
    return Ints{from[0], from[1], from[2], from[3]};
}

template <class T> TL_INLINE void store_narrow(T *to, Ints value) {
    for (int i = 0; i < 4; i++) to[i] = static_cast<T>(value[i]);
}

TL_INLINE Floats load(const Half *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits))); }

TL_INLINE void store(Half *to, Floats value) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(value)));
}

TL_INLINE void look_up(Half *to, const Half *table, const Half *from) {
    for (int i = 0; i < 4; i++) to[i] = table[from[i].bits];
}

TL_INLINE Floats in_register(Floats x) { return x; }

TL_INLINE void transpose(Floats (&rows)[4]) {
    const Floats a = vzip1q_f32(rows[0], rows[2]), b = vzip2q_f32(rows[0], rows[2]);
    const Floats c = vzip1q_f32(rows[1], rows[3]), d = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(a, c);
    rows[1] = vzip2q_f32(a, c);
    rows[2] = vzip1q_f32(b, d);
    rows[3] = vzip2q_f32(b, d);
}

using DotActivation = int32_t;
constexpr int kDotDepth = 1;
constexpr int kDotOffset = 0;

TL_INLINE Ints load_dot_weights(const int8_t *from) { return load_integers(from); }
TL_INLINE Ints dot(Ints sums, Ints a, Ints weights) { return vmlaq_s32(sums, a, weights); }

} // namespace tl::TL_TARGET
