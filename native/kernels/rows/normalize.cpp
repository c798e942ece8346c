// Softmax and the norms: each row is widened once, and rounded once.
// Short rows go through each pass in batches, so that one row's latencies hide behind the next one's work.
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kMaxBatch = 8, kBatchFloats = 2048;

struct Batch {
    const tl_rows_plan &plan;
    tl_address out, in;
    float *buffer;
    int64_t rows;

    float *row(int64_t r) const { return buffer + r * whole_vectors(plan.length); }

    // Widens a row, padded with `filler`, and returns fold(whole, term) over its whole vectors and its tail.
    template <class Fold, class Tail>
    TL_LAMBDA Floats read(int64_t r, float filler, const Fold &fold, const Tail &tail) const {
        const int64_t count = plan.length, whole = count / kLanes * kLanes;
        Floats result{};
        float *to = row(r);
        with_float_type(plan.in_dtype, [&](auto *type) TL_LAMBDA {
            const auto *from = as(type, in + r * plan.in_strides[2]);
            result = fold(whole, [=](int64_t i) TL_LAMBDA {
                const Floats x = load(from + i);
                return store(to + i, x), x;
            });
            if (whole == count) return;
            // Reading on into the next row spares a slow partial load.
            const bool is_packed = plan.in_strides[2] == count * int64_t{sizeof *from};
            const int64_t readable = (is_packed ? rows - r : 1) * count - whole;
            const Floats last = first_lanes(load_some(from + whole, readable), count - whole, filler);
            store(to + whole, last);
            result = tail(result, last);
        });
        return result;
    }

    // Stores value(i) for each vector of a row. Its tail may spill into the next row, which comes later.
    template <class Value> TL_LAMBDA void write(int64_t r, const Value &value) const {
        with_float_type(plan.out_dtype, [&](auto *type) TL_LAMBDA {
            const int64_t count = plan.length;
            auto *to = as(type, out) + r * count;
            int64_t i = 0;
#pragma GCC unroll 2
            for (; i + kLanes <= count; i += kLanes) store(to + i, value(i));
            if (i < count) store_some(to + i, value(i), (rows - r) * count - i);
        });
    }
};

void log_softmax_row(const Batch &batch, int64_t r, float top) {
    const float *row = batch.row(r);
    // The ones are counted apart, so that log1p keeps a tiny remainder.
    Ints ones{};
    const float rest = sum_of(batch.plan.length, [&](int64_t i) TL_LAMBDA {
        const Floats shifted = load(row + i) - top;
        ones -= shifted == 0;
        return shifted == 0 ? Floats{} : exp_nonpositive<0>(shifted);
    });
    const float log_sum = __builtin_log1pf(rest + (sum_lanes(to_floats(ones)) - 1));
    batch.write(r, [=](int64_t i) TL_LAMBDA { return (load(row + i) - top) - log_sum; });
}

// Gives each row the factor that makes its sum 1. Inlined, its loop would have to share the registers.
__attribute__((noinline)) void exponentiate_rows(const Batch &batch, const float *tops, float *factors) {
    Floats totals[kMaxBatch];
    // The bias cancels in the quotient, and keeps subnormal probabilities.
    for (int64_t r = 0; r < batch.rows; r++)
        totals[r] = exponentiate_row<32>(batch.row(r), batch.plan.length, tops[r]);
    for (int64_t r = 0; r < batch.rows; r++) factors[r] = 1 / sum_lanes(totals[r]);
}

void softmax(const Batch &batch) {
    float tops[kMaxBatch], factors[kMaxBatch];
    for (int64_t r = 0; r < batch.rows; r++)
        tops[r] = max_lane(batch.read(
            r, -kInfinity, [](int64_t count, const auto &term) TL_LAMBDA { return maxima_of(count, term); },
            [](Floats so_far, Floats last) TL_LAMBDA { return at_least(so_far, last); }));
    if (batch.plan.function == TL_LOG_SOFTMAX) {
        for (int64_t r = 0; r < batch.rows; r++) log_softmax_row(batch, r, tops[r]);
        return;
    }
    exponentiate_rows(batch, tops, factors);
    for (int64_t r = 0; r < batch.rows; r++)
        batch.write(r, [row = batch.row(r), factor = factors[r]](int64_t i)
                           TL_LAMBDA { return load(row + i) * factor; });
}

void norm(const Batch &batch, const float *weight, const float *bias) {
    const int64_t count = batch.plan.length;
    const float size = static_cast<float>(count);
    float means[kMaxBatch], factors[kMaxBatch];
    for (int64_t r = 0; r < batch.rows; r++) {
        const float total = batch.read(
            r, 0, [](int64_t whole, const auto &term) TL_LAMBDA { return splat(sum_of(whole, term)); },
            [](Floats sum, Floats last) TL_LAMBDA { return sum + sum_lanes(last); })[0];
        means[r] = batch.plan.function == TL_LAYER_NORM ? total / size : 0;
    }
    for (int64_t r = 0; r < batch.rows; r++) {
        pad_row(batch.row(r), count, means[r]);
        const float squares = sum_of(count, [row = batch.row(r), mean = means[r]](int64_t i) TL_LAMBDA {
            const Floats centred = load(row + i) - mean;
            return centred * centred;
        });
        factors[r] = 1 / __builtin_sqrtf(squares / size + batch.plan.epsilon);
    }
    for (int64_t r = 0; r < batch.rows; r++)
        batch.write(r, [=, row = batch.row(r), mean = means[r], factor = factors[r]](int64_t i) TL_LAMBDA {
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
    if (plan->length == 0 || plan->rows == 0) return TL_OK;
    const int64_t length = plan->length, padded = whole_vectors(length);
    const int64_t height = larger(1, smaller(kMaxBatch, kBatchFloats / padded));
    const bool is_norm = plan->function == TL_LAYER_NORM || plan->function == TL_RMS_NORM;
    parallel_ranges(plan->rows, (is_norm ? 3 : 6) * length + 64, [&](int64_t begin, int64_t end) {
        Scratch<float> buffer(padded * height), vectors(is_norm ? 2 * padded : 0);
        if (is_norm) {
            read_or_fill(vectors, plan->weight_dtype, weight, length, 1);
            read_or_fill(vectors + padded, plan->bias_dtype, bias, length, -0.0f);
        }
        const int64_t *const sizes = plan->inner_sizes, *const strides = plan->in_strides;
        int64_t outer = begin / sizes[1] / sizes[0], middle = begin / sizes[1] % sizes[0],
                inner = begin % sizes[1];
        for (int64_t i = begin; i < end;) {
            const Batch batch{*plan, out + i * length * size_of(plan->out_dtype),
                              in + outer * strides[0] + middle * strides[1] + inner * strides[2], buffer,
                              smaller(height, smaller(end - i, sizes[1] - inner))};
            if (is_norm) norm(batch, vectors, vectors + padded);
            else softmax(batch);
            i += batch.rows;
            if ((inner += batch.rows) < sizes[1]) continue;
            inner = 0;
            if (++middle == sizes[0]) middle = 0, outer++;
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
