// Plain C++ for any CPU, and the oracle for the other targets.
#pragma once

namespace tl::TL_TARGET {

typedef float Floats __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));

// The GEMM tile, in rows and in vectors of columns.
constexpr int kTileRows = 4;
constexpr int kTileVectors = 2;
// The tile of dot products with which few rows meet unpacked weights.
constexpr int kDotRows = 4, kDotColumns = 3;
// The tile of a depthwise convolution, in pixels and in vectors of channels.
constexpr int kDepthwisePixels = 4, kDepthwiseVectors = 2;
constexpr bool kHasFma = false;
// Whether the GEMM tile can widen half weights as it goes, at little cost to its multiply-adds.
constexpr bool kWidensCheaply = false;
// Whether store_narrow keeps the low bits of a lane that does not fit.
constexpr bool kNarrowingTruncates = true;

// a * b + c, with one rounding where kHasFma.
TL_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

// One value for every lane, in whichever form fma takes best as its first operand.
TL_INLINE Floats load_factor(const float *from) { return *from - Floats{}; }

// max and min that give x unless the bound is strictly beyond it, and so pass on a NaN or a -0 in x.
TL_INLINE Floats at_least(Floats bound, Floats x) { return bound > x ? bound : x; }
TL_INLINE Floats at_most(Floats bound, Floats x) { return bound < x ? bound : x; }

template <class Function> TL_INLINE Floats each_of_four(Floats x, Function f) {
    return Floats{f(x[0]), f(x[1]), f(x[2]), f(x[3])};
}

TL_INLINE Floats sqrt(Floats x) {
    return each_of_four(x, [](float v) { return __builtin_sqrtf(v); });
}

TL_INLINE Floats floor(Floats x) {
    return each_of_four(x, [](float v) { return __builtin_floorf(v); });
}

TL_INLINE Floats round_even(Floats x) {
    return each_of_four(x, [](float v) { return __builtin_rintf(v); });
}

TL_INLINE float sum_lanes(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }

// Whether any lane of a comparison's result is set.
TL_INLINE bool any(Ints mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

// Loads a vector's worth of 8-bit or 16-bit integers.
template <class T> TL_INLINE Ints load_integers(const T *from) {
    return Ints{from[0], from[1], from[2], from[3]};
}

// Stores lanes that fit the narrower unsigned type.
template <class T> TL_INLINE void store_narrow(T *to, Ints value) {
    for (int i = 0; i < 4; i++) to[i] = static_cast<T>(value[i]);
}

TL_INLINE Floats load(const Half *from) {
    const Ints bits = load_integers(&from->bits), magnitude = bits & 0x7FFF;
    const Ints normal = (magnitude << 13) + 0x38000000 + ((magnitude >= 0x7C00) & 0x38000000);
    const Ints tiny = bit_cast<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
    return bit_cast<Floats>((magnitude < 0x400 ? tiny : normal) | ((bits > 0x7FFF) & INT32_MIN));
}

TL_INLINE void store(Half *to, Floats value) {
    for (int i = 0; i < 4; i++) to[i] = to_half(value[i]);
}

// to[i] = table[from[i].bits] for a vector's worth of halves.
TL_INLINE void look_up(Half *to, const Half *table, const Half *from) {
    for (int i = 0; i < 4; i++) to[i] = table[from[i].bits];
}

// A hint that x is used several times, and should be loaded only once.
TL_INLINE Floats in_register(Floats x) { return x; }

// Writes an aligned 64-byte line past the caches, if the target can. Other threads see it only after
// finish_streaming.
TL_INLINE void stream_line(void *to, const void *from) { __builtin_memcpy(to, from, 64); }
TL_INLINE void finish_streaming() {}

TL_INLINE void transpose(Floats (&rows)[4]) {
    const Floats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    for (int i = 0; i < 4; i++) rows[i] = Floats{a[i], b[i], c[i], d[i]};
}

// ---- Exact integer products. Each lane multiplies kDotDepth activations by as many int8 weights.

// An activation is stored as its uint8 value plus kDotOffset.
using DotActivation = int32_t;
constexpr int kDotDepth = 1;
constexpr int kDotOffset = 0;

// These two may return any type that `dot` takes.
TL_INLINE Ints load_dot_activations(const DotActivation *from) { return Ints{} + *from; }
TL_INLINE Ints load_dot_weights(const int8_t *from) { return load_integers(from); }

// Adds the lane's products to `sums`, wrapping on overflow.
TL_INLINE Ints dot(Ints sums, Ints activations, Ints weights) {
    typedef uint32_t Wrapping __attribute__((vector_size(16)));
    return bit_cast<Ints>(bit_cast<Wrapping>(sums) + bit_cast<Wrapping>(activations * weights));
}

} // namespace tl::TL_TARGET
