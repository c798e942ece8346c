// The loop of an LSTM or a GRU over time. The state stays float32 from step to step.
#include "kernels/common.h"
#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {
namespace {

// One sequence's part of a step. `cell` is null in a GRU.
void update(const tl_recurrence_plan &plan, int64_t size, const float *from_input, const float *from_state,
            float *hidden, float *cell) {
    for_each_vector(size, [&](int64_t i, int64_t lanes) TL_LAMBDA {
        const auto part = [&](const float *sums, int gate) TL_LAMBDA {
            return load_some(sums + plan.gate_places[gate] * size + i, lanes);
        };
        const auto sum = [&](int gate) TL_LAMBDA { return part(from_input, gate) + part(from_state, gate); };
        const Floats first = sigmoid(sum(0)), keep = sigmoid(sum(1));
        if (cell) {
            const Floats memory = keep * load_some(cell + i, lanes) + first * tanh(sum(2));
            store_some(cell + i, memory, lanes);
            store_some(hidden + i, sigmoid(sum(3)) * tanh(memory), lanes);
        } else {
            const Floats candidate = tanh(part(from_input, 2) + first * part(from_state, 2));
            store_some(hidden + i, (1 - keep) * candidate + keep * load_some(hidden + i, lanes), lanes);
        }
    });
}

} // namespace

int recurrence(const tl_recurrence_plan *plan, tl_address out, tl_address last_hidden, tl_address last_cell,
               tl_address projected, tl_address first_hidden, tl_address first_cell, tl_address weight,
               tl_address bias) {
    const int64_t batch = plan->product->m, size = plan->product->k, width = plan->product->n;
    const int64_t count = batch * size, out_bytes = size_of(plan->out_dtype);
    if (count == 0) return TL_OK;
    Scratch<float> hidden(count), cell(first_cell ? count : 0), sums(batch * width);
    read_floats(hidden, plan->hidden_dtype, first_hidden, count);
    if (first_cell) read_floats(cell, plan->cell_dtype, first_cell, count);
    for (int64_t done = 0; done < plan->steps; done++) {
        const int64_t first_row = (plan->reverse ? plan->steps - 1 - done : done) * batch;
        gemm(plan->product, address_of(sums), address_of(hidden), weight, 0, bias, 0);
        parallel_ranges(batch, 6 * width, [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; row++)
                update(*plan, size, at<float>(projected) + (first_row + row) * width, sums + row * width,
                       hidden + row * size, first_cell ? cell + row * size : nullptr);
            write_floats(plan->out_dtype, out + (first_row + begin) * size * out_bytes, hidden + begin * size,
                         (end - begin) * size);
        });
    }
    write_floats(plan->out_dtype, last_hidden, hidden, count);
    if (first_cell) write_floats(plan->out_dtype, last_cell, cell, count);
    return TL_OK;
}

} // namespace tl::TL_TARGET
