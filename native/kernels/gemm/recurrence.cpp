// The loop of an LSTM or a GRU over time. The state stays float32 from step to step.
#include "kernels/elementwise/vector_math.h"
#include "kernels/indexing/ordering.h"

namespace tl::TL_TARGET {
namespace {

// One sequence's part of a step. `cell` is null in a GRU. `reset_product` is null unless its gate came first.
void update(const tl_recurrence_plan &plan, int64_t size, const float *from_input, const float *from_state,
            const float *reset_product, float *hidden, float *cell) {
    for_each_vector(size, [&](int64_t i, int64_t lanes) TL_LAMBDA {
        const auto part = [&](const float *sums, int gate) TL_LAMBDA {
            return load_some(sums + plan.gate_places[gate] * size + i, lanes);
        };
        const auto sum = [&](int gate) TL_LAMBDA { return part(from_input, gate) + part(from_state, gate); };
        const Floats keep = sigmoid(sum(1));
        if (cell) {
            const Floats memory = keep * load_some(cell + i, lanes) + sigmoid(sum(0)) * tanh(sum(2));
            store_some(cell + i, memory, lanes);
            store_some(hidden + i, sigmoid(sum(3)) * tanh(memory), lanes);
        } else {
            const Floats recalled =
                reset_product ? load_some(reset_product + i, lanes) : sigmoid(sum(0)) * part(from_state, 2);
            const Floats candidate = tanh(part(from_input, 2) + recalled);
            store_some(hidden + i, (1 - keep) * candidate + keep * load_some(hidden + i, lanes), lanes);
        }
    });
}

void reset(int64_t size, const float *from_input, const float *from_state, const float *hidden, float *to) {
    for_each_vector(size, [&](int64_t i, int64_t lanes) TL_LAMBDA {
        const Floats gate = sigmoid(load_some(from_input + i, lanes) + load_some(from_state + i, lanes));
        store_some(to + i, gate * load_some(hidden + i, lanes), lanes);
    });
}

void multiply_rows(tl_gemm_plan product, int64_t rows, float *out, const float *in, tl_address weight,
                   tl_address bias) {
    product.m = rows;
    gemm(&product, address_of(out), address_of(in), weight, 0, bias, 0);
}

// Sequences by falling length, so that those still running are the first rows of the state.
bool order_by_length(int32_t *order, int64_t *lengths, int64_t batch, int64_t steps, const int64_t *given) {
    if (!given) {
        for (int64_t i = 0; i < batch; i++) order[i] = i, lengths[i] = steps;
        return true;
    }
    Scratch<int32_t> keys(whole_vectors(batch));
    for (int64_t i = 0; i < batch; i++) {
        const int64_t length = given[i];
        if (length < 0 || length > steps) return false;
        keys[i] = -length;
    }
    first_in_order(order, batch, keys, batch);
    for (int64_t i = 0; i < batch; i++) lengths[i] = -keys[order[i]];
    return true;
}

} // namespace

int recurrence(const tl_recurrence_plan *whole, const tl_address *operands) {
    const tl_recurrence_plan &plan = *whole;
    const tl_address out = operands[0], first_hidden = operands[4], first_cell = operands[5];
    const int64_t batch = plan.product->m, size = plan.product->k, width = plan.product->n,
                  count = batch * size;
    const int64_t input_width = whole->candidate ? 3 * size : width,
                  row_bytes = size * size_of(plan.out_dtype);
    if (count == 0) return TL_OK;
    Scratch<int32_t> order(batch);
    Scratch<int64_t> lengths(batch);
    if (!order_by_length(order, lengths, batch, plan.steps, at<int64_t>(operands[9])))
        return TL_INDEX_OUT_OF_RANGE;
    Scratch<float> hidden(count), cell(first_cell ? count : 0), sums(batch * width);
    Scratch<float> gated(whole->candidate ? count : 0), reset_product(whole->candidate ? count : 0);
    for (int64_t row = 0; row < batch; row++) {
        const auto start = [&](float *state, int dtype, tl_address first) {
            if (operands[9] && lengths[row] == 0) fill(state + row * size, 0, size);
            else read_floats(state + row * size, dtype, first + order[row] * size * size_of(dtype), size);
        };
        start(hidden, plan.hidden_dtype, first_hidden);
        if (first_cell) start(cell, plan.cell_dtype, first_cell);
        for (int64_t step = lengths[row]; step < plan.steps; step++)
            __builtin_memset(at<char>(out + (step * batch + order[row]) * row_bytes), 0, row_bytes);
    }
    for (int64_t done = 0, rows = batch; done < lengths[0]; done++) {
        while (lengths[rows - 1] <= done) rows--;
        const auto place = [&](int64_t row) {
            return (plan.reverse ? lengths[row] - 1 - done : done) * batch + order[row];
        };
        const auto from_input = [&](int64_t row) {
            return at<float>(operands[3]) + place(row) * input_width;
        };
        multiply_rows(*plan.product, rows, sums, hidden, operands[6], operands[7]);
        if (whole->candidate) {
            const int64_t gate = plan.gate_places[0] * size;
            parallel_ranges(rows, 6 * size, [&](int64_t begin, int64_t end) {
                for (int64_t row = begin; row < end; row++)
                    reset(size, from_input(row) + gate, sums + row * width + gate, hidden + row * size,
                          gated + row * size);
            });
            multiply_rows(*whole->candidate, rows, reset_product, gated, operands[8], 0);
        }
        parallel_ranges(rows, 6 * width, [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; row++) {
                update(plan, size, from_input(row), sums + row * width,
                       whole->candidate ? reset_product + row * size : nullptr, hidden + row * size,
                       first_cell ? cell + row * size : nullptr);
                write_floats(plan.out_dtype, out + place(row) * row_bytes, hidden + row * size, size);
            }
        });
    }
    for (int64_t row = 0; row < batch; row++) {
        write_floats(plan.out_dtype, operands[1] + order[row] * row_bytes, hidden + row * size, size);
        if (first_cell)
            write_floats(plan.out_dtype, operands[2] + order[row] * row_bytes, cell + row * size, size);
    }
    return TL_OK;
}

} // namespace tl::TL_TARGET
