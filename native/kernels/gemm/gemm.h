// The special cases of tl_gemm.
#pragma once

#include "kernels/gemm/short_product.h"

namespace tl::TL_TARGET {

// Products of so few rows that packing the weights would cost more than using them. False if the
// plan is not one of those.
bool multiply_few_rows(const tl_gemm_plan &plan, const ProductShape &shape, const LeftOperand &left,
                       tl_address b, const Epilogue &epilogue);

void multiply_nibbles(const tl_gemm_plan &plan, const ProductShape &shape, const LeftOperand &left,
                      tl_address b, const Epilogue &epilogue);

// All of a batch's rows, widened, each padded with zeros to `stride`.
TL_INLINE void read_all_rows(float *to, int64_t stride, const LeftOperand &left, int64_t batch,
                             const ProductShape &shape) {
    for (int64_t row = 0; row < shape.m; row++, to += stride) {
        const Strip strip = left.strip(batch, {row, 1}, {0, shape.k}, to, stride);
        if (strip.data != to) convert(to, strip.data, shape.k);
        fill(to + shape.k, 0, stride - shape.k);
    }
}

} // namespace tl::TL_TARGET
