// GELUs that are precise enough for a half result, and no more.
#pragma once

#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {

#ifdef TL_PICKS_OF_32
// By power, for 32 pieces of Φ(-|x|). scripts/fit_half_gelu.py prints them.
alignas(64) constexpr float kGeluQuartics[5][32] = {
    {0.5f,           0.42745507f,    0.35728914f,    0.2916498f,     0.2322587f,     0.18028337f,
     0.13628948f,    0.100272566f,   0.07175323f,    0.049911298f,   0.03373192f,    0.022140104f,
     0.014107438f,   0.008723665f,   0.005233608f,   0.003045359f,   0.0017183321f,  0.000939971f,
     0.0004983996f,  0.00025610765f, 0.00012752113f, 6.151716e-05f,  2.874819e-05f,  1.3012942e-05f,
     5.7048837e-06f, 2.4220533e-06f, 9.957466e-07f,  3.9637712e-07f, 1.5276783e-07f, 5.7002108e-08f,
     2.059014e-08f,  7.1996817e-09f},
    {-0.072948486f,   -0.07173995f,    -0.06823058f,   -0.062758945f,   -0.055827845f,   -0.048029132f,
     -0.039961077f,   -0.03215498f,    -0.025022916f,  -0.018832423f,   -0.013707334f,   -0.009648911f,
     -0.0065687415f,  -0.004324785f,   -0.0027537553f, -0.0016957608f,  -0.0010099092f,  -0.0005816722f,
     -0.0003240057f,  -0.00017454427f, -9.09361e-05f,  -4.581903e-05f,  -2.2327127e-05f, -1.052202e-05f,
     -4.795616e-06f,  -2.113804e-06f,  -9.010824e-07f, -3.7148587e-07f, -1.4811468e-07f, -5.7113063e-08f,
     -2.1298208e-08f, -7.68146e-09f},
    {-1.1774323e-05f, 0.0011993721f,  0.0022814039f,  0.0031476757f,  0.0037333965f,  0.0040148385f,
     0.004008499f,    0.0037630463f,  0.003346736f,   0.0028336262f,  0.0022916424f,  0.0017744558f,
     0.0013178249f,   0.0009399449f,  0.0006445372f,  0.00042525693f, 0.00027014563f, 0.000165319f,
     9.750431e-05f,   5.5444405e-05f, 3.0406365e-05f, 1.6086526e-05f, 8.212027e-06f,  4.0461377e-06f,
     1.9242284e-06f,  8.8346377e-07f, 3.9168157e-07f, 1.6769351e-07f, 6.934024e-08f,  2.7690765e-08f,
     1.0681488e-08f,  3.9799106e-09f},
    {0.00044766837f,  0.00038584054f,   0.000328941f,    0.00024426085f,  0.00014466129f,  4.409869e-05f,
     -4.504655e-05f,  -0.00011401416f,  -0.0001585853f,  -0.0001789725f,  -0.00017879446f, -0.00016364444f,
     -0.00013959743f, -0.000112101945f, -8.5278465e-05f, -6.171611e-05f,  -4.261751e-05f,  -2.8146458e-05f,
     -1.7807211e-05f, -1.080599e-05f,   -6.2977765e-06f, -3.5268924e-06f, -1.9000114e-06f, -9.847705e-07f,
     -4.913452e-07f,  -2.362758e-07f,   -1.0944897e-07f, -4.886782e-08f,  -2.1036433e-08f, -8.729042e-09f,
     -3.4972019e-09f, -1.3492291e-09f},
    {-4.4283934e-05f, -9.887317e-06f,  -1.8178584e-05f, -2.3619114e-05f, -2.5594536e-05f, -2.4173558e-05f,
     -2.0038478e-05f, -1.4261009e-05f, -8.027244e-06f,  -2.326372e-06f,  2.172881e-06f,   5.1472325e-06f,
     6.6469033e-06f,  6.931062e-06f,   6.3774637e-06f,  5.3557737e-06f,  4.18555e-06f,    3.0729561e-06f,
     2.128805e-06f,   1.4031215e-06f,  8.812442e-07f,   5.285105e-07f,   3.033567e-07f,   1.6566518e-07f,
     8.762129e-08f,   4.4538545e-08f,  2.1585668e-08f,  1.0054593e-08f,  4.5038044e-09f,  1.9580009e-09f,
     8.206864e-10f,   3.3431896e-10f},
};

// It rounds every half input correctly, and is quicker than looking the result up in memory.
TL_INLINE Floats gelu_for_half(Floats x) {
    // The least size keeps the smallest subnormal from rounding as a tie.
    const Floats size = at_most(splat(5.75f), abs(x)), clear = at_least(splat(0x1p-23f), size),
                 scale = splat(5.46875f);
    const Floats shifted = fma(clear, scale, splat(kRounder)), place = fma(clear, scale, kRounder - shifted);
    Floats tail = pick_of_32(kGeluQuartics[4], bit_cast<Ints>(shifted));
#pragma GCC unroll 4
    for (int power = 3; power >= 0; power--)
        tail = fma(tail, place, pick_of_32(kGeluQuartics[power], bit_cast<Ints>(shifted)));
    return fma(-size, tail, at_least(Floats{}, x));
}
#else
// For a product's sums, to a hundredth of a half's last place: Φ(-a) is 2 to a minimax polynomial in a.
// Several vectors go step by step together, as in exp_nonpositive.
template <int Count> TL_INLINE void gelu_for_half(float *out, const float *in) {
    constexpr float exponent[] = {-1.1670774e-06f, 5.1389954e-05f, -0.0008699496f, 0.008332334f,
                                  -0.053703878f,   -0.45863807f,   -1.1512083f,    -0.99999696f};
    constexpr float power[] = {0.009570129f, 0.055917945f, 0.24024744f, 0.6931218f, 0.9999993f};
    Floats size[Count], y[Count], shifted[Count], tail[Count];
    const auto each = [](const auto &step) TL_LAMBDA {
#pragma GCC unroll 4
        for (int i = 0; i < Count; i++) step(i);
    };
    each([&](int i) TL_LAMBDA {
        size[i] = at_most(splat(5.75f), abs(load(in + i * kLanes))), y[i] = splat(exponent[0]);
    });
#pragma GCC unroll 8
    for (int k = 1; k < 8; k++) each([&](int i) TL_LAMBDA { y[i] = fma(y[i], size[i], splat(exponent[k])); });
    each([&](int i) TL_LAMBDA {
        shifted[i] = y[i] + (kRounder + 127), y[i] -= shifted[i] - (kRounder + 127);
        size[i] *= power_of_two(bit_cast<Words>(shifted[i])), tail[i] = splat(power[0]);
    });
#pragma GCC unroll 8
    for (int k = 1; k < 5; k++) each([&](int i) TL_LAMBDA { tail[i] = fma(tail[i], y[i], splat(power[k])); });
    each([&](int i) TL_LAMBDA {
        store(out + i * kLanes, fma(-size[i], tail[i], at_least(Floats{}, load(in + i * kLanes))));
    });
}

static void gelus_for_half(float *out, const float *in, const float *, const float *, int64_t count) {
    int64_t i = 0;
    for (; i + 3 * kLanes < count; i += 4 * kLanes) gelu_for_half<4>(out + i, in + i);
    for (; i < count; i += kLanes) gelu_for_half<1>(out + i, in + i);
}
#endif

} // namespace tl::TL_TARGET
