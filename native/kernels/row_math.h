// Passes over a float32 row that is padded to whole vectors.
#pragma once

#include "kernels/common.h"
#include "kernels/vector_math.h"

namespace tl::TL_TARGET {

// Sets the lanes between the row's end and the end of its last vector.
TL_INLINE void pad_row(float *row, int64_t count, float filler) {
    const int64_t last = count / kLanes * kLanes;
    if (last < count) store(row + last, first_lanes(load(row + last), count - last, filler));
}

// A NaN may be dropped.
TL_INLINE float row_max(const float *row, int64_t count) {
    Floats even = splat(-kInfinity), odd = even;
    int64_t i = 0;
    for (; i + kLanes < count; i += 2 * kLanes) {
        even = at_least(even, load(row + i));
        odd = at_least(odd, load(row + i + kLanes));
    }
    if (i < count) even = at_least(even, load(row + i));
    return max_lane(at_least(even, odd));
}

// Sums term(i) over the row's vectors, in runs, so that a long row stays accurate.
template <class Term> TL_INLINE float row_sum(int64_t count, const Term &term) {
    constexpr int64_t kRun = 128 * kLanes;
    double total = 0;
    for (int64_t i = 0; i < count;) {
        Floats even{}, odd{};
        const int64_t end = smaller(count, i + kRun);
        for (; i + kLanes < end; i += 2 * kLanes) even += term(i), odd += term(i + kLanes);
        if (i < end) even += term(i), i += kLanes;
        total += sum_lanes(even + odd);
    }
    return static_cast<float>(total);
}

// Replaces x by exp(x - shift) 2^Bias, and returns the sum.
template <int Bias> TL_INLINE float exponentiate_row(float *row, int64_t count, float shift) {
    return row_sum(count, [=](int64_t i) TL_LAMBDA {
        const Floats e = exp_nonpositive<Bias>(load(row + i) - shift);
        store(row + i, e);
        return e;
    });
}

} // namespace tl::TL_TARGET
