// Products of few rows, which stream unpacked weights straight from memory.
#include "kernels/gemm/dot_tile.h"
#include "kernels/gemm/gemm.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kMaxDotRows = 24, kMaxScaledRows = 4;
constexpr int64_t kTaskColumns = 96;
static_assert(kTaskColumns % kDotColumns == 0 && kTaskColumns % kLanes == 0);

// For weights stored as [n, k].
template <int Rows, int Columns, class B>
void dot_columns(const ProductShape &shape, Strip a, const B *b, int64_t b_stride, int64_t count, float *c) {
    // Each column of a tile walks its own run of neighbouring columns: one long stream in memory.
    const int64_t run = divide_up(count, Columns);
    for (int64_t i = 0; i < run; i++) {
        const B *columns[Columns];
        for (int j = 0; j < Columns; j++) columns[j] = b + smaller(j * run + i, count - 1) * b_stride;
        float sums[kMaxDotRows][Columns];
        for (int64_t row = 0; row < shape.m; row += Rows)
            dot_rows<Rows>(shape.m - row, shape.k, a.data + row * a.stride, a.stride, columns, &sums[row][0],
                           int64_t{Columns}, int64_t{1024});
        for (int64_t row = 0; row < shape.m; row++)
            for (int j = 0; j < Columns; j++) c[row * kTaskColumns + j * run + i] = sums[row][j];
    }
}

// For weights stored as [k, n]: adds multiples of Depth of their rows to the sums.
template <int Depth, class B>
TL_INLINE void add_scaled_rows(const float *a, const B *b, int64_t b_stride, int64_t count, float *c) {
    Floats x[Depth];
    for (int k = 0; k < Depth; k++) x[k] = splat(a[k]);
    for_each_vector(count, [&](int64_t i, int64_t lanes) TL_LAMBDA {
        Floats sum = x[0] * load_some(b + i, lanes);
#pragma GCC unroll 8
        for (int k = 1; k < Depth; k++) sum = fma(x[k], load_some(b + k * b_stride + i, lanes), sum);
        store(c + i, load(c + i) + sum);
    });
}

template <class B>
void scale_rows(const ProductShape &shape, Strip a, const B *b, int64_t b_stride, int64_t count, float *c,
                int64_t c_stride) {
    for (int64_t k = 0, step; k < shape.k; k += step) {
        step = shape.k - k >= 8 ? 8 : 1;
        for (int64_t row = 0; row < shape.m; row++)
            (step == 8 ? add_scaled_rows<8, B> : add_scaled_rows<1, B>)(a.data + row * a.stride + k,
                                                                        b + k * b_stride, b_stride, count,
                                                                        c + row * c_stride);
    }
}

} // namespace

bool multiply_few_rows(const tl_gemm_plan &plan, const ProductShape &shape, const LeftOperand &left,
                       tl_address b, const Epilogue &epilogue) {
    const int dtype = plan.batches.dtypes[2];
    const int64_t size = size_of(dtype);
    const bool by_dots = plan.b_row_stride == size && shape.k >= 4 * kLanes &&
                         shape.m <= smaller(kMaxDotRows, shape.k / (2 * kLanes));
    if (!by_dots && (plan.b_column_stride != size || shape.m > kMaxScaledRows)) return false;
    const int64_t share = round_up(divide_up(shape.n, divide_up(thread_count(), shape.batches)), 32);
    const int64_t width = by_dots ? kTaskColumns : smaller(share, 4096);
    const int64_t pieces = divide_up(shape.n, width), a_stride = whole_vectors(shape.k) + 16;
    parallel_ranges(
        shape.batches * pieces, (shape.m + 3) * width * shape.k / 8, [&](int64_t begin, int64_t end) {
            Scratch<float> rows(shape.m * a_stride), sums(shape.m * width);
            for (int64_t task = begin; task < end; task++) {
                const int64_t batch = task / pieces, first = task % pieces * width;
                const int64_t count = smaller(width, shape.n - first);
                if (task == begin || first == 0) read_all_rows(rows, a_stride, left, batch, shape);
                fill(sums, 0, shape.m * width);
                with_float_type(dtype, [&](auto *type) {
                    const auto *weights =
                        as(type, b + batch_offset(&plan.batches, 2, batch) + first * plan.b_column_stride);
                    const Strip a{rows, a_stride};
                    if (!by_dots) scale_rows(shape, a, weights, plan.b_row_stride / size, count, sums, width);
                    else if (shape.m <= 2)
                        dot_columns<2, 4>(shape, a, weights, plan.b_column_stride / size, count, sums);
                    else
                        dot_columns<kDotRows, kDotColumns>(shape, a, weights, plan.b_column_stride / size,
                                                           count, sums);
                });
                epilogue.finish(batch * shape.m, first, shape.m, count, sums, width);
            }
        });
    return true;
}

} // namespace tl::TL_TARGET
