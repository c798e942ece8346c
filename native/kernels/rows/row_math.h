// Passes over a float32 row that is padded to whole vectors.
#pragma once

#include "kernels/common.h"
#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {

// Independent chains that a pass keeps in flight.
constexpr int kChains = 4;

// Sets the lanes between the row's end and the end of its last vector.
TL_INLINE void pad_row(float *row, int64_t count, float filler) {
    const int64_t last = count / kLanes * kLanes;
    if (last < count) store(row + last, first_lanes(load(row + last), count - last, filler));
}

// Folds term(i) over the vectors from `begin` to `end`.
template <class Term, class Merge>
TL_INLINE Floats fold_vectors(int64_t begin, int64_t end, float identity, const Term &term,
                              const Merge &merge) {
    Floats totals[kChains] = {splat(identity), splat(identity), splat(identity), splat(identity)};
    int64_t i = begin;
    for (; i + (kChains - 1) * kLanes < end; i += kChains * kLanes)
#pragma GCC unroll 4
        for (int j = 0; j < kChains; j++) totals[j] = merge(totals[j], term(i + j * kLanes));
    for (; i < end; i += kLanes) totals[0] = merge(totals[0], term(i));
    return merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
}

// Each lane's largest term. A NaN may be dropped.
template <class Term> TL_INLINE Floats maxima_of(int64_t count, const Term &term) {
    return fold_vectors(0, count, -kInfinity, term,
                        [](Floats a, Floats b) TL_LAMBDA { return at_least(a, b); });
}

// Sums run(begin, end) over runs of a row, so that a long row stays accurate. The lanes are yet to be added.
template <class Run> TL_INLINE Floats sum_in_runs(int64_t count, const Run &run) {
    constexpr int64_t kRun = 256 * kLanes;
    if (count <= kRun) return run(0, count);
    double total = 0;
    for (int64_t i = 0; i < count; i += kRun) total += sum_lanes(run(i, smaller(count, i + kRun)));
    return Floats{static_cast<float>(total)};
}

template <class Term> TL_INLINE float sum_of(int64_t count, const Term &term) {
    return sum_lanes(sum_in_runs(count, [&](int64_t begin, int64_t end) TL_LAMBDA {
        return fold_vectors(begin, end, 0, term, [](Floats a, Floats b) TL_LAMBDA { return a + b; });
    }));
}

// Replaces x by exp(x - shift) 2^Bias, and returns lanes that add up to the sum. More than two vectors at a
// time would push the coefficients out of 16 registers.
template <int Bias> TL_INLINE Floats exponentiate_row(float *row, int64_t count, float shift) {
    return sum_in_runs(count, [=](int64_t i, int64_t end) TL_LAMBDA {
        Floats total{};
        for (; i + kLanes < end; i += 2 * kLanes) {
            Floats x[] = {load(row + i) - shift, load(row + i + kLanes) - shift};
            exp_nonpositive<Bias, true>(x);
            store(row + i, x[0]), store(row + i + kLanes, x[1]);
            total += x[0] + x[1];
        }
        if (i >= end) return total;
        Floats x[] = {load(row + i) - shift};
        exp_nonpositive<Bias, true>(x);
        return store(row + i, x[0]), total + x[0];
    });
}

} // namespace tl::TL_TARGET
