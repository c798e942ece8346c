// float32 functions on vectors. The coefficients are minimax fits over the stated ranges.
#pragma once

#include "simd/simd.h"

namespace tl::TL_TARGET {

// Horner's rule, highest power first.
template <class... Rest> TL_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
    Floats sum = splat(first);
    ((sum = fma(sum, x, splat(rest))), ...);
    return sum;
}

// For functions that are too rare to deserve a polynomial.
template <class Function> TL_INLINE Floats each_lane(Floats x, Function function) {
    for (int i = 0; i < kLanes; i++) x[i] = static_cast<float>(function(x[i]));
    return x;
}

constexpr float kLog2E = 1.44269504f;
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

TL_INLINE Floats power_of_two(Words biased) { return bit_cast<Floats>(biased << 23); }

TL_INLINE Floats reduce_by_ln2(Floats x, Floats n) {
    return fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
}

TL_INLINE Floats exp(Floats x) {
    x = at_most(splat(89), at_least(splat(-104), x));
    const Floats shifted = fma(x, splat(kLog2E), splat(kRounder + 254));
    const Floats r = reduce_by_ln2(x, shifted - (kRounder + 254));
    const Floats tail = polynomial(r, 0.00138145592f, 0.0083687352f, 0.041668389f, 0.166665211f, 0.49999994f);
    // Two factors, since 2^n alone may be subnormal or infinite.
    const Words both = bit_cast<Words>(shifted) & 0x1FF, half = both >> 1;
    return (fma(tail, r * r, r) + 1) * power_of_two(half) * power_of_two(both - half);
}

// exp(x) * 2^Bias for x up to a little above 0, and exactly 0 where that is subnormal. Within 2e-7.
// Several vectors go step by step together: one alone is a long chain that leaves the core idle.
// For the Difference of two floats, whose rounding outweighs that of ln 2, the argument is reduced in one
// step.
template <int Bias, bool Difference = false, int Count> TL_INLINE void exp_nonpositive(Floats (&x)[Count]) {
    constexpr float rounder = kRounder + 127 + Bias;
    constexpr float coefficients[] = {0.00829028338f, 0.0418980978f, 0.166676372f,
                                      0.499991477f,   0.999999702f,  1};
    Floats shifted[Count], r[Count];
    const auto each = [](const auto &step) TL_LAMBDA {
#pragma GCC unroll 8
        for (int i = 0; i < Count; i++) step(i);
    };
    each([&](int i) TL_LAMBDA { x[i] = at_least(splat(-(127 + Bias) / kLog2E), x[i]); });
    each([&](int i) TL_LAMBDA { shifted[i] = fma(x[i], splat(kLog2E), splat(rounder)); });
    each([&](int i) TL_LAMBDA {
        const Floats n = shifted[i] - rounder;
        r[i] = Difference && kHasFma ? fma(n, splat(-kLn2High - kLn2Low), x[i]) : reduce_by_ln2(x[i], n);
    });
    each([&](int i) TL_LAMBDA { x[i] = splat(coefficients[0]); });
#pragma GCC unroll 8
    for (int power = 1; power < 6; power++)
        each([&](int i) TL_LAMBDA { x[i] = fma(x[i], r[i], splat(coefficients[power])); });
    each([&](int i) TL_LAMBDA { x[i] *= power_of_two(bit_cast<Words>(shifted[i])); });
}

template <int Bias> TL_INLINE Floats exp_nonpositive(Floats x) {
    Floats one[] = {x};
    exp_nonpositive<Bias>(one);
    return one[0];
}

TL_INLINE Floats log(Floats x) {
    const Ints tiny = x < 0x1p-126f;
    const Words bits = bit_cast<Words>(tiny ? x * 0x1p23f : x);
    const Ints exponent = bit_cast<Ints>(bits - 0x3F3504F3) >> 23; // leaves [√½, √2)
    const Floats f = bit_cast<Floats>(bits - (bit_cast<Words>(exponent) << 23)) - 1;
    const Floats s = f / (f + 2), z = s * s, n = to_floats(exponent - (tiny & 23));
    // log(1 + f) = 2 atanh(s) = f - s (f - series)
    const Floats series = z * polynomial(z, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3);
    const Floats y = fma(n, splat(kLn2High), fma(n, splat(kLn2Low), fma(s, series - f, f)));
    return x > 0 ? (x < kInfinity ? y : x) : (x == 0 ? splat(-kInfinity) : splat(kNaN));
}

// For 0 <= x <= 1.
TL_INLINE Floats log1p_small(Floats x) {
    const Floats u = x + 1;
    return log(u) + (x - (u - 1)) / u;
}

TL_INLINE Floats erf(Floats x) {
    const Floats a = at_most(splat(4), abs(x));
    const Floats near = fma(polynomial(a * a, 8.18512635e-05f, -0.0008097713f, 0.00519695319f, -0.0268577058f,
                                       0.112836637f, -0.376126319f, 0.128379166f),
                            a, a);
    const Floats log_erfc = fma(polynomial(a, -1.25790511e-05f, 0.000336338591f, -0.00369768892f,
                                           0.0238793287f, -0.106373593f, -0.635068297f, -0.128669038f),
                                a, -a);
    return with_sign(abs(a < 0.95f ? near : 1 - exp_nonpositive<0>(log_erfc)), x);
}

// max(x, 0) - |x| Φ(-|x|), with Φ(-a) = exp(-a²/2) P(a) / Q(a): nothing cancels in the tail.
TL_INLINE Floats gelu(Floats x) {
    const Floats a = at_most(splat(14.5f), abs(x));
    // The exponential carries a factor 2^32, which P takes out, so that it is never subnormal.
    constexpr float rounder = kRounder + 127 + 32, unbias = -0x1p-32f;
    const Floats shifted = fma(a * (-0.5f * kLog2E), a, splat(rounder)), n = shifted - rounder;
    Floats r = n * (2 * kLn2High); // then plus a², which must not be rounded on its own
    if constexpr (kHasFma) {
        r = fma(a, a, r);
    } else {
        const Floats high = bit_cast<Floats>(bit_cast<Ints>(a) & -4096);
        r = (high * high + r) + (a - high) * (a + high);
    }
    r = fma(n, splat(2 * kLn2Low), r);
    const Floats gauss =
        polynomial(r, -0.000259071356f, 0.00261863112f, -0.0208345465f, 0.124997869f, -0.499999851f, 1.0f) *
        power_of_two(bit_cast<Words>(shifted));
    const Floats p = polynomial(a, unbias * 0.0040856069f, unbias * 0.0404418483f, unbias * 0.182690248f,
                                unbias * 0.437595129f, unbias * 0.5f);
    const Floats q = polynomial(a, 0.0102409758f, 0.10137926f, 0.468025267f, 1.20029736f, 1.67307508f, 1.0f);
    return fma(gauss * a, p / q, at_least(Floats{}, x));
}

TL_INLINE Floats sigmoid(Floats x) {
    const Floats e = exp_nonpositive<32>(-abs(x)), one = splat(0x1p32f);
    return (x < 0 ? e : one) / (e + one);
}

// x * gate, where the gate's zero wins over an infinite x.
TL_INLINE Floats gated(Floats x, Floats gate) { return at_least(splat(-__FLT_MAX__), x) * gate; }

TL_INLINE Floats silu(Floats x) { return gated(x, sigmoid(x)); }

TL_INLINE Floats gelu_tanh(Floats x) {
    return gated(x, sigmoid(x * polynomial(x * x, 0.0713548163f, 1.59576912f)));
}

TL_INLINE Floats tanh(Floats x) {
    const Floats a = abs(x), z = a * a, e = exp_nonpositive<0>(-2 * a);
    const Floats near = fma(
        polynomial(z, -0.00571704563f, 0.020650588f, -0.0537434965f, 0.133314908f, -0.333332837f) * z, a, a);
    return with_sign(abs(a < 0.625f ? near : 1 - (e + e) / (1 + e)), x);
}

TL_INLINE Floats softplus(Floats x) { return at_least(Floats{}, x) + log1p_small(exp(-abs(x))); }

// sin(x + Quarters π/2).
template <int Quarters> TL_INLINE Floats shifted_sine(Floats x) {
    const Floats shifted = fma(x, splat(0.636619772f), splat(kRounder)), n = shifted - kRounder;
    Floats r = fma(n, splat(-0x1.92p0f), x); // π/2 in pieces whose products with n are exact
    r = fma(n, splat(-0x1.68c234p-39f), fma(n, splat(-0x1.444p-24f), fma(n, splat(-0x1.fb4p-12f), r)));
    const Floats z = r * r;
    const Floats sine = r * polynomial(z, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f);
    const Floats cosine = polynomial(z, -1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f);
    const Words quadrant = bit_cast<Words>(shifted) + Quarters;
    const Floats y =
        bit_cast<Floats>(bit_cast<Words>((quadrant & 1) != 0 ? cosine : sine) ^ (quadrant & 2) << 30);
    const Ints far = abs(x) > 8192;
    if (!any(far)) return Quarters ? y : (x == 0 ? x : y);
    const auto exact = [](double v) { return Quarters ? __builtin_cos(v) : __builtin_sin(v); };
    return (far | (x == 0)) ? each_lane(x, exact) : y;
}

template <int Distance, int... Lane> TL_INLINE Floats swap_lanes(Floats x) {
    if constexpr (sizeof...(Lane) == kLanes) return Floats{x[Lane ^ Distance]...};
    else return swap_lanes<Distance, Lane..., sizeof...(Lane)>(x);
}

// The largest lane. A NaN may be dropped.
template <int Distance = kLanes / 2> TL_INLINE float max_lane(Floats x) {
    if constexpr (Distance == 0) return x[0];
    else return max_lane<Distance / 2>(at_least(x, swap_lanes<Distance>(x)));
}

} // namespace tl::TL_TARGET
