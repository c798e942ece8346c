// Turns float32 sums into a product's output.
#pragma once

#include "kernels/elementwise/functions.h"
#include "kernels/gemm/sums.h"

namespace tl::TL_TARGET {

class Epilogue {
  public:
    // The output is a contiguous matrix with this many columns.
    Epilogue(const tl_epilogue &spec, int64_t columns, tl_address out, tl_address scale, tl_address bias,
             tl_address residual);

    // Finishes a block whose corner is at (row, column). Rows of `sums` are padded to whole vectors,
    // and are overwritten.
    void finish(int64_t row, int64_t column, int64_t rows, int64_t columns, float *sums,
                int64_t sums_stride) const;

    // The same, to the bit, for a whole tile that is still in registers. Its cache misses then hide behind
    // the next tile's arithmetic.
    template <int Rows, int Vectors>
    TL_LAMBDA void finish_tile(int64_t row, int64_t column, Floats (&sums)[Rows][Vectors]) const {
        const int64_t stride = columns_, corner = row * stride + column;
        if (const float *scale = scale_)
            for_each_sum(sums, [=](Floats &sum, int, int i) TL_LAMBDA { sum *= load(scale + column + i); });
        if (const float *bias = bias_)
            for_each_sum(sums, [=](Floats &sum, int, int i) TL_LAMBDA { sum += load(bias + column + i); });
        if (residual_)
            with_float_type(spec_.residual_dtype, [&](auto *type) TL_LAMBDA {
                walk_tile(sums, as(type, residual_) + corner, stride,
                          [](Floats &sum, const auto *from) TL_LAMBDA { sum += load(from); });
            });
        if (function_) {
            Floats values[Rows * Vectors];
            float *flat = at<float>(address_of(values));
            store_tile(sums, flat, Vectors * kLanes);
            apply_function(flat, Rows * Vectors * kLanes);
            walk_tile(sums, flat, Vectors * kLanes,
                      [](Floats &sum, float *from) TL_LAMBDA { sum = load(from); });
        }
        if (clamps_) {
            const Floats low = splat(spec_.low), high = splat(spec_.high);
            for_each_sum(sums, [=](Floats &sum, int, int) TL_LAMBDA { sum = clamp(sum, low, high); });
        }
        with_float_type(spec_.out_dtype,
                        [&](auto *type) TL_LAMBDA { store_tile(sums, as(type, out_) + corner, stride); });
    }

    // Asks for the residual and the output of the tile that is about to be computed.
    template <int Rows, int Vectors> TL_LAMBDA void prefetch_tile(int64_t row, int64_t column) const {
        const int64_t last = row * columns_ + column + Vectors * kLanes - 1;
        if (residual_) prefetch_column<Rows, false>(residual_, spec_.residual_dtype, last);
        prefetch_column<Rows, true>(out_, spec_.out_dtype, last);
    }

  private:
    template <int Rows, bool Writes>
    TL_LAMBDA void prefetch_column(tl_address matrix, int dtype, int64_t top) const {
        const int64_t size = dtype == TL_FLOAT16 ? 2 : 4;
        tl_address place = matrix + top * size;
#pragma GCC unroll 16
        for (int r = 0; r < Rows; r++, place = opaque(place + columns_ * size))
            __builtin_prefetch(at<char>(place), Writes);
    }

    // In place, on values that are padded to whole vectors.
    TL_LAMBDA void apply_function(float *values, int64_t count) const {
        const auto loop = spec_.out_dtype == TL_FLOAT16 ? function_->before_half : function_->on_registers;
        if (function_->arity == 1) loop(values, values, values, values, count);
        else apply_with_argument(values, count);
    }

    void apply_with_argument(float *values, int64_t count) const;

    template <class Out, class Residual>
    void finish_as(int64_t row, int64_t column, int64_t rows, int64_t columns, float *sums,
                   int64_t sums_stride) const;

    const tl_epilogue spec_;
    const Function *function_;
    bool clamps_;
    int64_t columns_;
    tl_address out_, residual_;
    Scratch<float> widened_;
    const float *scale_ = nullptr, *bias_ = nullptr;
};

} // namespace tl::TL_TARGET
