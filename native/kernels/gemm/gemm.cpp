#include "kernels/gemm/gemm.h"

#include "runtime/lookahead.h"

namespace tl::TL_TARGET {
namespace {

struct StridedMatrices final : RightOperand {
    const tl_gemm_plan &plan;
    tl_address data;

    StridedMatrices(const tl_gemm_plan &gemm_plan, tl_address b)
        : RightOperand(gemm_plan.batches.dtypes[2], false), plan(gemm_plan), data(b) {}

    Panels block(int64_t batch, Span depth, Span columns, void *buffer) const override {
        const tl_address corner = data + batch_offset(&plan.batches, 2, batch) +
                                  depth.start * plan.b_row_stride + columns.start * plan.b_column_stride;
        return pack_panels(buffer, dtype, corner, plan.b_row_stride, plan.b_column_stride, depth.count,
                           columns.count);
    }
};

} // namespace

int gemm(const tl_gemm_plan *plan, tl_address out, tl_address a, tl_address b, tl_address scale,
         tl_address bias, tl_address residual) {
    const tl_loop &batches = plan->batches;
    const ProductShape shape{loop_size(batches, batches.rank), plan->m, plan->n, plan->k, false};
    if (shape.batches == 0 || shape.m == 0 || shape.n == 0) return TL_OK;
    const StridedRows left(a, batches.dtypes[1], plan->a_row_stride, plan->a_column_stride, &batches);
    const Epilogue epilogue(plan->epilogue, plan->n, out, scale, bias, residual);
    if (plan->b_storage == TL_STRIDED) {
        if (!multiply_few_rows(*plan, shape, left, b, epilogue))
            multiply(shape, left, StridedMatrices(*plan, b), epilogue);
    } else if (plan->b_storage == TL_PACKED) {
        multiply(shape, left, PackedMatrices(batches.dtypes[2], b, plan->k, 0), epilogue);
        note_streamed(b, packed_bytes(batches.dtypes[2], plan->k, plan->n));
    } else if (plan->b_storage == TL_PACKED_SHORTS) {
        const ShortLayout layout(plan->k, plan->n, 1);
        multiply_shorts(shape, left, ShortWeights(layout, b), epilogue);
        note_streamed(b, layout.bytes());
    } else {
        multiply_nibbles(*plan, shape, left, b, epilogue);
        note_streamed(b, packed_nibble_bytes(plan->k, plan->n, plan->block_size, plan->has_zero_points));
    }
    return TL_OK;
}

} // namespace tl::TL_TARGET
