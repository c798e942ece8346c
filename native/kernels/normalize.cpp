// Softmax and the norms: each row is widened once, and rounded once.
#include "kernels/row_math.h"

namespace tl::TL_TARGET {
namespace {

// Stores value(i) for each vector of a row. The last vector overlaps the one before it.
template <class Value>
TL_INLINE void write_row(int dtype, tl_address out, int64_t count, const Value &value) {
    with_float_type(dtype, [&](auto *type) TL_LAMBDA {
        auto *to = as(type, out);
        if (count < kLanes) return store_some(to, value(0), count);
        for (int64_t i = 0; i + kLanes <= count; i += kLanes) store(to + i, value(i));
        if (count % kLanes) store(to + count - kLanes, value(count - kLanes));
    });
}

void softmax_row(const tl_rows_plan &plan, tl_address out, float *row) {
    const int64_t count = plan.length;
    pad_row(row, count, -kInfinity);
    const float top = row_max(row, count);
    if (plan.function == TL_SOFTMAX) {
        // The bias cancels in the quotient, and keeps subnormal probabilities.
        const float factor = 1 / exponentiate_row<32>(row, count, top);
        return write_row(plan.out_dtype, out, count,
                         [=](int64_t i) TL_LAMBDA { return load(row + i) * factor; });
    }
    // The ones are counted apart, so that log1p keeps a tiny remainder.
    Ints ones{};
    const float rest = row_sum(count, [&](int64_t i) TL_LAMBDA {
        const Floats shifted = load(row + i) - top;
        ones -= shifted == 0;
        return shifted == 0 ? Floats{} : exp_nonpositive<0>(shifted);
    });
    const float log_sum = __builtin_log1pf(rest + (sum_lanes(to_floats(ones)) - 1));
    write_row(plan.out_dtype, out, count,
              [=](int64_t i) TL_LAMBDA { return (load(row + i) - top) - log_sum; });
}

void norm_row(const tl_rows_plan &plan, tl_address out, float *row, const float *weight, const float *bias) {
    const int64_t count = plan.length;
    const float size = static_cast<float>(count);
    pad_row(row, count, 0);
    float mean = 0;
    if (plan.function == TL_LAYER_NORM) {
        mean = row_sum(count, [=](int64_t i) TL_LAMBDA { return load(row + i); }) / size;
        pad_row(row, count, mean);
    }
    const float squares = row_sum(count, [=](int64_t i) TL_LAMBDA {
        const Floats centred = load(row + i) - mean;
        return centred * centred;
    });
    const float factor = 1 / __builtin_sqrtf(squares / size + plan.epsilon);
    write_row(plan.out_dtype, out, count, [=](int64_t i) TL_LAMBDA {
        return fma((load(row + i) - mean) * factor, load(weight + i), load(bias + i));
    });
}

void read_or_fill(float *to, int dtype, tl_address from, int64_t count, float absent) {
    if (!from) return fill(to, absent, whole_vectors(count));
    read_floats(to, dtype, from, count);
    pad_row(to, count, absent);
}

} // namespace

int normalize_rows(const tl_rows_plan *plan, tl_address out, tl_address in, tl_address weight,
                   tl_address bias) {
    if (plan->length == 0) return TL_OK;
    const int64_t length = plan->length, padded = whole_vectors(length);
    const bool is_norm = plan->function == TL_LAYER_NORM || plan->function == TL_RMS_NORM;
    parallel_ranges(plan->rows, (is_norm ? 3 : 6) * length + 64, [&](int64_t begin, int64_t end) {
        Scratch<float> row(padded * (is_norm ? 3 : 1));
        if (is_norm) {
            read_or_fill(row + padded, plan->weight_dtype, weight, length, 1);
            read_or_fill(row + 2 * padded, plan->bias_dtype, bias, length, -0.0f);
        }
        for (int64_t i = begin; i < end; i++) {
            read_floats(row, plan->in_dtype, in + i * length * size_of(plan->in_dtype), length);
            const tl_address to = out + i * length * size_of(plan->out_dtype);
            if (is_norm) norm_row(*plan, to, row, row + padded, row + 2 * padded);
            else softmax_row(*plan, to, row);
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
