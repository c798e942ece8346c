// Turns float32 sums into a product's output.
#pragma once

#include "kernels/common.h"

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

  private:
    template <class Out, class Residual>
    void finish_as(int64_t row, int64_t column, int64_t rows, int64_t columns, float *sums,
                   int64_t sums_stride) const;

    const tl_epilogue &spec_;
    int64_t columns_;
    tl_address out_, residual_;
    Scratch<float> widened_;
    const float *scale_, *bias_;
};

} // namespace tl::TL_TARGET
