// Attention's products for so few queries that keys and values are read where they lie.
#include "kernels/attention/blocks.h"
#include "kernels/gemm/dot_tile.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kRows = 3, kKeys = 4, kVectors = 4;
constexpr int64_t kKeysAhead = 16;

template <class T> void score(const StripProduct<float> &product, const T *keys, int64_t stride) {
    for (int64_t first = 0; first < product.columns; first += kKeys) {
        const T *columns[kKeys];
        for (int j = 0; j < kKeys; j++) columns[j] = keys + smaller(first + j, product.columns - 1) * stride;
        for (int64_t row = 0; row < product.rows; row += kRows)
            dot_rows<kRows>(product.rows - row, product.depth, product.a.data + row * product.a.stride,
                            product.a.stride, columns, product.c + row * product.c_stride + first,
                            product.c_stride, kKeysAhead * stride * int64_t{sizeof(T)});
    }
}

template <int Rows, int Vectors, class T>
void weigh_tile(const StripProduct<float> &product, int64_t row, int64_t column, const T *values,
                int64_t stride, int64_t lanes) {
    if constexpr (Rows > 1)
        if (product.rows - row < Rows)
            return weigh_tile<Rows - 1, Vectors>(product, row, column, values, stride, lanes);
    const float *weights = product.a.data + row * product.a.stride;
    const bool is_first_pass = row == 0 && column == 0;
    Floats sums[Rows * Vectors] = {};
    for (int64_t k = 0; k < product.depth; k++) {
        const tl_address ahead = address_of(values) + (k + kKeysAhead) * stride * sizeof(T);
        for (size_t line = 0; is_first_pass && line < product.columns * sizeof(T); line += 64)
            __builtin_prefetch(at<char>(ahead + line));
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; v++) {
            const Floats x =
                load_some(values + k * stride + column + v * kLanes, Vectors > 1 ? kLanes : lanes);
#pragma GCC unroll 4
            for (int r = 0; r < Rows; r++)
                sums[r * Vectors + v] =
                    fma(splat(weights[r * product.a.stride + k]), x, sums[r * Vectors + v]);
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows * Vectors; i++) {
        float *to = product.c + (row + i / Vectors) * product.c_stride + column + i % Vectors * kLanes;
        store(to, product.accumulate ? load(to) + sums[i] : sums[i]);
    }
}

template <class T> void weigh(const StripProduct<float> &product, const T *values, int64_t stride) {
    for (int64_t row = 0; row < product.rows; row += kRows) {
        int64_t column = 0;
        for (; column + kVectors * kLanes <= product.columns; column += kVectors * kLanes)
            weigh_tile<kRows, kVectors>(product, row, column, values, stride, kLanes);
        for (; column < product.columns; column += kLanes)
            weigh_tile<kRows, 1>(product, row, column, values, stride, product.columns - column);
    }
}

} // namespace

void HeadBlocks::Reader::multiply_in_place(const StripProduct<float> &product) const {
    const tl_heads &heads = blocks_.heads_;
    const tl_address corner = locate(heads, blocks_.data_, place_.batch, place_.head, place_.first_key);
    const int64_t stride = heads.row_stride / size_of(heads.dtype);
    with_float_type(heads.dtype, [&](auto *type) {
        if (blocks_.are_keys_) score(product, as(type, corner), stride);
        else weigh(product, as(type, corner), stride);
    });
}

} // namespace tl::TL_TARGET
