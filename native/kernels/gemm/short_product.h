// Products on the 16-bit integer multipliers.
#pragma once

#include "kernels/gemm/short_rows.h"

namespace tl::TL_TARGET {

// An operand whose rows are put together from rows that are already scaled.
struct ShortLeftOperand {
    // Lists the strip's runs from `first_run` on: where they lie, or copied to `room`.
    virtual void list_runs(ShortStrip &strip, int64_t batch, int64_t row, int64_t first_run,
                           const ShortRun &room) const = 0;
};

// So few rows are bound by memory. They stay in float32, and the weights are widened.
TL_INLINE bool widens_shorts(const ProductShape &shape) { return shape.m <= 3; }

// Weights with several taps need `scaled`, unless they are widened.
void multiply_shorts(const ProductShape &shape, const LeftOperand &left, const ShortWeights &weights,
                     const Epilogue &epilogue, const ShortLeftOperand *scaled = nullptr);

} // namespace tl::TL_TARGET
