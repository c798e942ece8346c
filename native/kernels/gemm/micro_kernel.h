// The innermost product, shared by GEMM, convolution and attention.
#pragma once

#include "kernels/gemm/epilogue.h"

namespace tl::TL_TARGET {

// The right operand is cut into panels of this many columns, each stored as [depth][kPanel].
constexpr int kPanel = kTileVectors * kLanes;

TL_INLINE int64_t whole_panels(int64_t columns) { return round_up(columns, kPanel); }

// From one packed panel to the next. At a multiple of 32 KiB, a block's parts would all want the same sets of
// L2.
TL_INLINE int64_t panel_stride(int64_t depth, int64_t weight_bytes) {
    const int64_t bytes = depth * kPanel * weight_bytes;
    return bytes + (bytes > (32 << 10) && bytes % (32 << 10) == 0 ? 4096 : 0);
}

using Strip = StripOf<float>;

struct Span {
    int64_t start, count;
};

// Walks along the rows of a strip. One pointer serves three rows, since an x86 address can add a stride
// once or twice.
template <int Rows, class T> class RowCursor {
  public:
    TL_LAMBDA RowCursor(const T *first, int64_t stride) : stride_(stride * sizeof(T)) {
#pragma GCC unroll 4
        for (int i = 0; i < kPointers; i++) pointers_[i] = address_of(first) + 3 * i * stride_;
    }

    TL_LAMBDA const T *operator()(int row, int k) const {
        return at<T>(pointers_[row / 3] + row % 3 * stride_) + k;
    }

    TL_LAMBDA void advance(int count) {
#pragma GCC unroll 4
        for (int i = 0; i < kPointers; i++) pointers_[i] = opaque(pointers_[i] + count * sizeof(T));
        stride_ = opaque(stride_);
    }

  private:
    static constexpr int kPointers = (Rows + 2) / 3;
    tl_address pointers_[kPointers], stride_;
};

// The weights that follow these. The hardware's own prefetcher does not keep up with two lines in 12 cycles.
template <class T> TL_INLINE void fetch_into_level1(const T *weights, int count) {
#pragma GCC unroll 8
    for (size_t line = 0; kLanes == 16 && line < count * sizeof(T); line += 64)
        __builtin_prefetch(at<char>(address_of(weights) + 512 + line));
}

// The sums of earlier passes, which a tile will add when it is done. A tall block's do not all fit L2.
template <int Rows> TL_INLINE void fetch_sums(const float *corner, int64_t stride) {
    tl_address row = address_of(corner);
#pragma GCC unroll 16
    for (int r = 0; r < Rows; r++, row = opaque(row + 4 * stride))
#pragma GCC unroll 4
        for (int line = 0; line < 4 * kPanel; line += 64) __builtin_prefetch(at<char>(row + line), 0, 2);
}

void multiply_strip(const StripProduct<float> &product);

// The same for kTileRows rows by half weights, which it leaves widened in panels with no gaps.
void multiply_and_widen(const StripProduct<float> &product, float *widened);

// Where a strip's corner lies in a product's output.
struct Destination {
    const Epilogue &epilogue;
    int64_t row, column;
};

// The last part of a product: the sums go through the epilogue, and c is left undefined.
void finish_strip(const StripProduct<float> &product, const Destination &to);

// The step with which a strip's panels each prefetch this many bytes.
TL_INLINE int64_t prefetch_step(int64_t bytes, int64_t depth) {
    return divide_up(bytes, larger(depth / 4, 1));
}

// The height of the next strip. The last two share their rows, since a thin strip is slow.
TL_INLINE int64_t strip_height(int64_t rows_left, int64_t tallest = kTileRows) {
    if (rows_left <= tallest) return rows_left;
    return rows_left < 2 * tallest ? (rows_left + 1) / 2 : tallest;
}

// Packs a strided [depth, columns] matrix into `to` with no gaps, keeping its dtype and padding with zeros.
Panels pack_panels(void *to, int dtype, tl_address from, int64_t row_stride, int64_t column_stride,
                   int64_t depth, int64_t columns);

} // namespace tl::TL_TARGET
