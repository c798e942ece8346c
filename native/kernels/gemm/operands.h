// The operands of floating-point products, which are all that GEMM and convolution differ in.
#pragma once

#include "kernels/gemm/driver.h"

namespace tl::TL_TARGET {

// More float32 rows than this are copied if they lie a multiple of 1 KiB apart.
constexpr int kRowsReadInPlace = 6;

struct LeftOperand {
    // The given rows as float32: where they lie, or written to `buffer` with this stride.
    virtual Strip strip(int64_t batch, Span rows, Span depth, float *buffer, int64_t stride) const = 0;

    // Whether the rows are halves, which half_strip then gives in the same way.
    virtual bool holds_halves() const = 0;
    virtual StripOf<Half> half_strip(int64_t batch, Span rows, Span depth, Half *buffer,
                                     int64_t stride) const = 0;
};

struct RightOperand {
    int dtype; // of the panels
    bool is_packed;

    // The given block as panels: where they lie if is_packed, or else written to `buffer`.
    virtual Panels block(int64_t batch, Span depth, Span columns, void *buffer) const = 0;

    Panels stored(int64_t batch, Span depth, Span columns) const {
        return is_packed ? block(batch, depth, columns, nullptr) : Panels{};
    }

  protected:
    RightOperand(int panel_dtype, bool packed) : dtype(panel_dtype), is_packed(packed) {}
};

// The part of a descriptor that takes its panels from a RightOperand as they come.
template <class Weights> struct PanelSource {
    const Weights &weights;

    Panels stored(int64_t batch, Span depth, Span columns) const {
        return weights.stored(batch, depth, columns);
    }

    Panels pack_right(int64_t batch, Span depth, Span columns, void *buffer) const {
        return weights.block(batch, depth, columns, buffer);
    }
};

// Matrices that tl_pack made, one after another, or one that all batches share.
struct PackedMatrices final : RightOperand {
    tl_address data;
    int64_t k, batch_stride;

    PackedMatrices(int type, tl_address packed, int64_t depth, int64_t stride)
        : RightOperand(type, true), data(packed), k(depth), batch_stride(stride) {}

    Panels block(int64_t batch, Span depth, Span columns, void *) const override {
        const int64_t size = size_of(dtype), stride = panel_stride(k, size);
        return {data + batch * batch_stride + columns.start / kPanel * stride + depth.start * kPanel * size,
                stride, dtype};
    }
};

// A strided matrix for each batch of a loop nest, in which it is the given operand.
struct StridedRows final : LeftOperand {
    tl_address data;
    int dtype;
    int64_t row_stride, column_stride;
    const tl_loop *batches;

    StridedRows(tl_address a, int type, int64_t rows, int64_t columns, const tl_loop *loop = nullptr)
        : data(a), dtype(type), row_stride(rows), column_stride(columns), batches(loop) {}

    Strip strip(int64_t batch, Span rows, Span depth, float *buffer, int64_t stride) const override;
    bool holds_halves() const override { return dtype == TL_FLOAT16; }
    StripOf<Half> half_strip(int64_t batch, Span rows, Span depth, Half *buffer,
                             int64_t stride) const override;

  private:
    inline tl_address corner_of(int64_t batch, Span rows, Span depth) const;
};

TL_INLINE int64_t batch_offset(const tl_loop *batches, int operand, int64_t batch) {
    if (!batches || batch == 0) return 0;
    int64_t offsets[TL_MAX_OPERANDS];
    loop_offsets(*batches, batches->rank, batch, offsets);
    return offsets[operand];
}

// On the floating-point multipliers.
void multiply(const ProductShape &shape, const LeftOperand &left, const RightOperand &right,
              const Epilogue &epilogue);

} // namespace tl::TL_TARGET
