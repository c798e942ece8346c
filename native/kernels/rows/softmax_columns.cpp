// Softmax across channels: each position has a lane, so nothing is transposed.
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kVectors = 4; // a cache line of halves

// `column` has room for kVectors vectors for each channel. Lanes beyond `width` hold zeros.
template <class Out, class In>
TL_INLINE void normalize_block(const tl_softmax_columns_plan &plan, Out *out, const In *in, int64_t width,
                               Floats *column) {
    const int64_t length = plan.length, stride = plan.inner;
    const auto each = [=](const auto &step) TL_LAMBDA {
        for (int64_t i = 0; i < length; i++)
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; v++)
                if (v * kLanes < width) step(column[i * kVectors + v], v, i * stride + v * kLanes);
    };
    Floats tops[kVectors], totals[kVectors] = {};
    for (Floats &top : tops) top = splat(-kInfinity);
    each([&](Floats &x, int v, int64_t place)
             TL_LAMBDA { tops[v] = at_least(tops[v], x = load_some(in + place, width - v * kLanes)); });
    if (!plan.takes_log) {
        // The bias cancels in the quotient, and keeps subnormal probabilities.
        each([&](Floats &x, int v, int64_t) TL_LAMBDA { totals[v] += x = exp_nonpositive<32>(x - tops[v]); });
        for (Floats &total : totals) total = 1 / total;
        return each([&](Floats x, int v, int64_t place)
                        TL_LAMBDA { store_some(out + place, x * totals[v], width - v * kLanes); });
    }
    // The ones are counted apart, so that log1p keeps a tiny remainder.
    Ints ones[kVectors] = {};
    each([&](Floats &x, int v, int64_t) TL_LAMBDA {
        x -= tops[v];
        ones[v] -= x == 0, totals[v] += x == 0 ? Floats{} : exp_nonpositive<0>(x);
    });
    for (int v = 0; v < kVectors; v++) {
        const Floats rest = totals[v] + to_floats(ones[v] - 1);
        totals[v] = rest <= 1 ? log1p_small(rest) : log(rest + 1);
    }
    each([&](Floats x, int v, int64_t place)
             TL_LAMBDA { store_some(out + place, x - totals[v], width - v * kLanes); });
}

template <class Out, class In> void normalize(const tl_softmax_columns_plan &plan, Out *out, const In *in) {
    constexpr int64_t kWidth = kVectors * kLanes;
    const int64_t blocks = divide_up(plan.inner, kWidth);
    parallel_ranges(plan.outer * blocks, 6 * plan.length * kWidth, [&](int64_t begin, int64_t end) {
        Scratch<Floats> column(plan.length * kVectors);
        for (int64_t task = begin; task < end; task++) {
            const int64_t left = task % blocks * kWidth,
                          first = task / blocks * plan.length * plan.inner + left;
            if (left + kWidth <= plan.inner) normalize_block(plan, out + first, in + first, kWidth, column);
            else normalize_block(plan, out + first, in + first, plan.inner - left, column);
        }
    });
}

} // namespace

int softmax_columns(const tl_softmax_columns_plan *plan, const tl_address *operands) {
    with_float_type(plan->out_dtype, [&](auto *out) {
        with_float_type(plan->in_dtype,
                        [&](auto *in) { normalize(*plan, as(out, operands[0]), as(in, operands[1])); });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
