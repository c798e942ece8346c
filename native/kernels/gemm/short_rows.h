// The left operand of a 16-bit product: each run of each row, times the weights' factors, as integers and a
// unit.
#pragma once

#include "kernels/gemm/short_weights.h"

namespace tl::TL_TARGET {

// A run that integers cannot hold, such as one with an infinity, gets NaN as its unit. Both say whether all
// could.
bool scale_run(const ShortRun &to, StripOf<Half> from, int64_t rows, int64_t count, const float *factors);
bool scale_run(const ShortRun &to, StripOf<float> from, int64_t rows, int64_t count, const float *factors);

// For a softmax's terms, whose many small ones would all round down. They are dithered instead.
bool scale_probabilities(const ShortRun &to, StripOf<float> from, int64_t rows, int64_t count,
                         const float *factors);

// Scales the given runs of up to kTileRows rows, and lays them side by side.
void scale_strip(const ShortRun &to, const LeftOperand &left, const ShortWeights &weights, int64_t batch,
                 Span rows, Span runs);

// The stride of rows that hold this many runs. Whole vectors are written, and rows stay in different cache
// sets.
TL_INLINE int64_t short_row_stride(const ShortLayout &layout, int64_t runs) {
    const int64_t length = whole_vectors((runs - 1) * layout.run_length + whole_vectors(layout.run_length));
    return length + (length % 256 == 0 ? 32 : 0);
}

// A strip's runs in a buffer of `row_bytes` for each of its rows.
struct ShortStripRoom {
    int64_t runs, stride, row_bytes = 2 * stride + 4 * runs;

    ShortStripRoom(const ShortLayout &layout, int64_t count)
        : runs(count), stride(short_row_stride(layout, count)) {}

    ShortRun first_run(void *buffer, int64_t rows) const {
        return {static_cast<int16_t *>(buffer), stride, at<float>(address_of(buffer) + 2 * rows * stride),
                runs};
    }
};

// The run that lies so many places further along the same rows.
TL_INLINE ShortRun run_after(ShortRun run, int64_t places, int64_t run_length) {
    return {run.data + places * run_length, run.stride, run.units + places, run.unit_stride};
}

// All the rows of an operand, scaled once for every task that reads them.
class ScaledRows {
  public:
    ScaledRows(const LeftOperand &left, const ShortWeights &weights, int64_t batches, int64_t rows);

    // The first run of a row, and of those that follow at this step.
    ShortRun from(int64_t batch, int64_t row, int64_t step = 1) const {
        const int64_t number = batch * rows_ + row;
        return {integers_ + number * stride_, step * stride_, units_ + number * runs_, step * runs_};
    }

  private:
    int64_t rows_, runs_, stride_;
    Scratch<int16_t> integers_;
    Scratch<float> units_;
};

} // namespace tl::TL_TARGET
