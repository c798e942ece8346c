// cdist of order 2. It subtracts the rows, since a matrix product would cancel for near points.
#include "kernels/rows/lanes.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kRows = 4, kVectors = 2;
constexpr int64_t kColumns = kVectors * kLanes, kRowsInTask = 256, kRun = 512;

// Spare rows repeat the last. Squares are added in runs, so that long rows stay accurate.
template <class T>
void measure_tile(const tl_distances_plan &plan, T *out, const float *a, int64_t rows, const Floats *panel,
                  int64_t columns) {
    const int64_t depth = plan.k, room = whole_vectors(depth);
    const float *row[kRows];
    for (int i = 0; i < kRows; i++) row[i] = a + smaller(i, rows - 1) * depth;
    Floats totals[kRows][kVectors] = {};
    for (int64_t first = 0; first < depth; first += kRun) {
        Floats sums[kRows][kVectors] = {};
        for (int64_t k = first, end = smaller(first + kRun, depth); k < end; k++)
#pragma GCC unroll 4
            for (int i = 0; i < kRows; i++)
#pragma GCC unroll 2
                for (int v = 0; v < kVectors; v++) {
                    const Floats difference = panel[v * room + k] - row[i][k];
                    sums[i][v] = fma(difference, difference, sums[i][v]);
                }
#pragma GCC unroll 8
        for (int i = 0; i < kRows * kVectors; i++)
            totals[i / kVectors][i % kVectors] += sums[i / kVectors][i % kVectors];
    }
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < kVectors && v * kLanes < columns; v++)
            store_some(out + i * plan.n + v * kLanes, sqrt(totals[i][v]), columns - v * kLanes);
}

} // namespace

int distances(const tl_distances_plan *plan, const tl_address *operands) {
    const int64_t m = plan->m, n = plan->n, k = plan->k, room = whole_vectors(k);
    const int64_t across = divide_up(n, kColumns), down = divide_up(m, kRowsInTask);
    parallel_ranges(plan->batches * down * across, smaller(m, kRowsInTask) * kColumns * k / 4,
                    [&](int64_t begin, int64_t end) {
                        Scratch<Floats> panel(kVectors * room);
                        for (int64_t task = begin; task < end; task++) {
                            const int64_t batch = task / across / down,
                                          top = task / across % down * kRowsInTask;
                            const int64_t left = task % across * kColumns,
                                          columns = smaller(kColumns, n - left);
                            for (int v = 0; v < kVectors; v++) {
                                const int64_t first = smaller(left + v * kLanes, n - 1);
                                read_lanes(panel + v * room, at<float>(operands[2]) + (batch * n + first) * k,
                                           k, smaller(kLanes, n - first), k);
                            }
                            with_float_type(plan->out_dtype, [&](auto *type) {
                                for (int64_t row = top; row < smaller(top + kRowsInTask, m); row += kRows)
                                    measure_tile(*plan, as(type, operands[0]) + (batch * m + row) * n + left,
                                                 at<float>(operands[1]) + (batch * m + row) * k,
                                                 smaller(kRows, m - row), panel, columns);
                            });
                        }
                    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
