// cdist of orders 1 and 2.
#include "kernels/rows/lanes.h"
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kRows = 6, kVectors = 2;
constexpr int64_t kColumns = kVectors * kLanes, kRowsInTask = 43 * kRows, kRun = 512;

// A matrix product is quicker than subtracting the rows, but cancels for near points. It serves a half result
// wherever that loses no more than 5 of float32's 24 bits.
constexpr float kLeastShare = 1.0f / 32;
constexpr int64_t kShortestProduct = 16;

using Sums = Floats[kRows][kVectors];

// Spare rows repeat the last. Terms are added in runs, so that long rows stay accurate.
template <class Add>
__attribute__((noinline)) void add_terms(Sums &totals, const float *a, int64_t rows, int64_t depth,
                                         const Floats *panel, Add add) {
    const int64_t room = whole_vectors(depth);
    const float *row[kRows];
    for (int i = 0; i < kRows; i++) row[i] = a + smaller(i, rows - 1) * depth;
    for (int64_t first = 0; first == 0 || first < depth; first += kRun) {
        Sums sums = {};
        for (int64_t k = first, end = smaller(first + kRun, depth); k < end; k++)
#pragma GCC unroll 8
            for (int i = 0; i < kRows; i++)
#pragma GCC unroll 2
                for (int v = 0; v < kVectors; v++)
                    sums[i][v] = add(sums[i][v], splat(row[i][k]), panel[v * room + k]);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; i++)
#pragma GCC unroll 2
            for (int v = 0; v < kVectors; v++) totals[i][v] = first ? totals[i][v] + sums[i][v] : sums[i][v];
    }
}

// The squared norms of the rows and of the panel's columns are null if rows have to be subtracted.
void measure_tile(const tl_distances_plan &plan, Sums &results, const float *a, int64_t rows,
                  const Floats *panel, const float *row_norms, const float *column_norms) {
    const auto subtract = [&](Sums &totals) {
        add_terms(totals, a, rows, plan.k, panel,
                  [](Floats sum, Floats x, Floats y) TL_LAMBDA { return fma(x - y, x - y, sum); });
    };
    if (plan.order == 1)
        return add_terms(results, a, rows, plan.k, panel,
                         [](Floats sum, Floats x, Floats y) TL_LAMBDA { return sum + abs(x - y); });
    if (row_norms) {
        add_terms(results, a, rows, plan.k, panel,
                  [](Floats sum, Floats x, Floats y) TL_LAMBDA { return fma(x, y, sum); });
        Ints cancels[kRows][kVectors], any_cancels{};
        for (int i = 0; i < rows; i++)
            for (int v = 0; v < kVectors; v++) {
                const Floats norms = row_norms[i] + load(column_norms + v * kLanes);
                results[i][v] = norms - 2 * results[i][v];
                any_cancels |= cancels[i][v] = ~(results[i][v] > kLeastShare * norms);
            }
        if (any(any_cancels)) {
            Sums exact;
            subtract(exact);
            for (int i = 0; i < rows; i++)
                for (int v = 0; v < kVectors; v++)
                    results[i][v] = cancels[i][v] ? exact[i][v] : results[i][v];
        }
    } else {
        subtract(results);
    }
    for (int i = 0; i < rows; i++)
        for (Floats &each : results[i]) each = sqrt(each);
}

void find_squared_norms(float *norms, const float *rows, int64_t count, int64_t length) {
    parallel_ranges(count, length, [=](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; row++)
            norms[row] = sum_of(length, [=](int64_t i) TL_LAMBDA {
                const Floats x = load_some(rows + row * length + i, length - i);
                return x * x;
            });
    });
}

} // namespace

int distances(const tl_distances_plan *plan, const tl_address *operands) {
    const int64_t m = plan->m, n = plan->n, k = plan->k, room = whole_vectors(k), batches = plan->batches;
    const int64_t across = divide_up(n, kColumns), down = divide_up(m, kRowsInTask);
    const float *const a = at<float>(operands[1]), *const b = at<float>(operands[2]);
    const bool multiplies = plan->order == 2 && plan->out_dtype == TL_FLOAT16 && k >= kShortestProduct;
    Scratch<float> norms(multiplies ? batches * (m + n) : 0);
    if (multiplies) {
        find_squared_norms(norms, a, batches * m, k);
        find_squared_norms(norms + batches * m, b, batches * n, k);
    }
    const int64_t cost = smaller(m, kRowsInTask) * kColumns * (k + 8) / 4;
    parallel_ranges(batches * down * across, cost, [&](int64_t begin, int64_t end) {
        Scratch<Floats> panel(kVectors * room);
        for (int64_t task = begin; task < end; task++) {
            const int64_t batch = task / across / down, top = task / across % down * kRowsInTask;
            const int64_t left = task % across * kColumns, columns = smaller(kColumns, n - left);
            for (int v = 0; v < kVectors; v++) {
                const int64_t first = smaller(left + v * kLanes, n - 1);
                read_lanes(panel + v * room, b + (batch * n + first) * k, k, smaller(kLanes, n - first), k);
            }
            float column_norms[kColumns];
            for (int64_t i = 0; multiplies && i < kColumns; i++)
                column_norms[i] = norms[batches * m + batch * n + smaller(left + i, n - 1)];
            for (int64_t row = top; row < smaller(top + kRowsInTask, m); row += kRows) {
                const int64_t first = batch * m + row, rows = smaller(kRows, m - row);
                Sums results;
                measure_tile(*plan, results, a + first * k, rows, panel, multiplies ? norms + first : nullptr,
                             column_norms);
                with_float_type(plan->out_dtype, [&](auto *type) {
                    for (int i = 0; i < rows; i++)
                        for (int v = 0; v < kVectors && v * kLanes < columns; v++)
                            store_some(as(type, operands[0]) + (first + i) * n + left + v * kLanes,
                                       results[i][v], columns - v * kLanes);
                });
            }
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
