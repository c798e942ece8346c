// The short-time Fourier transform: Stockham's self-sorting FFT, with a frame in each lane.
#include "kernels/rows/lanes.h"

namespace tl::TL_TARGET {
namespace {

struct Complex {
    Floats re, im;
};

TL_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
TL_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }

TL_INLINE Complex turned(Complex x, const float *roots, int64_t power) {
    const Floats re = splat(roots[2 * power]), im = splat(roots[2 * power + 1]);
    return {fma(x.re, re, -(x.im * im)), fma(x.re, im, x.im * re)};
}

// Splits each of `ways` interleaved transforms into `radix` shorter ones.
void split(Complex *to, const Complex *from, int64_t length, int64_t ways, int64_t radix,
           const float *roots) {
    const int64_t apart = length / radix;
    for (int64_t first = 0; first < apart; first += ways)
        for (int64_t way = 0; way < ways; way++) {
            const Complex *const x = from + first + way;
            Complex *const y = to + first * radix + way;
            if (radix == 4) {
                const Complex a = x[0] + x[2 * apart], b = x[0] - x[2 * apart];
                const Complex c = x[apart] + x[3 * apart], d = x[apart] - x[3 * apart], quarter{d.im, -d.re};
                y[0] = a + c, y[ways] = turned(b + quarter, roots, first);
                y[2 * ways] = turned(a - c, roots, 2 * first),
                      y[3 * ways] = turned(b - quarter, roots, 3 * first);
            } else if (radix == 2) {
                y[0] = x[0] + x[apart], y[ways] = turned(x[0] - x[apart], roots, first);
            } else {
                for (int64_t k = 0; k < radix; k++) {
                    Complex total = x[0];
                    for (int64_t j = 1, power = k; j < radix; j++, power += k - (power + k >= radix) * radix)
                        total = total + turned(x[j * apart], roots, power * apart);
                    y[k * ways] = turned(total, roots, k * first);
                }
            }
        }
}

template <class T>
void transform(const tl_spectra_plan &plan, T *out, const T *in, const float *window, int64_t frames) {
    const int64_t length = plan.length, room = whole_vectors(length);
    Scratch<Complex> storage(2 * room);
    Complex *from = storage, *to = from + room;
    Floats *const samples = reinterpret_cast<Floats *>(to);
    read_lanes(samples, in, plan.hop, frames, length);
    for (int64_t i = 0; i < length; i++) from[i] = {window ? samples[i] * window[i] : samples[i], Floats{}};
    for (int64_t ways = 1, radix; ways < length; ways *= radix) {
        const int64_t rest = length / ways;
        for (radix = rest % 4 ? 2 : 4; rest % radix;) radix++;
        split(to, from, length, ways, radix, plan.roots);
        Complex *const spare = from;
        from = to, to = spare;
    }
    write_lanes(out, 2 * plan.bins, frames, reinterpret_cast<Floats *>(from), 2 * plan.bins);
}

} // namespace

int spectra(const tl_spectra_plan *plan, const tl_address *operands) {
    const int64_t blocks = divide_up(plan->frames, kLanes);
    parallel_ranges(plan->signals * blocks, 16 * kLanes * plan->length, [&](int64_t begin, int64_t end) {
        with_float_type(plan->dtype, [&](auto *type) {
            for (int64_t task = begin; task < end; task++) {
                const int64_t signal = task / blocks, first = task % blocks * kLanes;
                transform(*plan, as(type, operands[0]) + (signal * plan->frames + first) * 2 * plan->bins,
                          as(type, operands[1]) + signal * plan->samples + first * plan->hop,
                          at<float>(operands[2]), smaller(kLanes, plan->frames - first));
            }
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
