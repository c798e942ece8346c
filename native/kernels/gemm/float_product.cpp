// Products on the floating-point multipliers.
#include "kernels/gemm/operands.h"

namespace tl::TL_TARGET {
namespace {

// A thin strip reads each weight once, several panels at a time, so it streams them and needs no blocks.
bool streams_weights(const ProductShape &shape, const RightOperand &right) {
    return right.is_packed && 2 * shape.m <= kTileRows;
}

bool widens_blocks(const ProductShape &shape, const RightOperand &right) {
    return right.dtype == TL_FLOAT16 && widens_once(shape.m);
}

// Float32 panels get more of L2, or blocks grow too narrow. Narrow ones do no harm where the left operand is
// read in place, and leave room for the taller blocks that spread the cost of packing.
int64_t float_block_columns(const LeftOperand &left, const RightOperand &right, int64_t depth_step) {
    const int64_t percent = right.is_packed || left.holds_halves() || kTileRows > kRowsReadInPlace ? 150 : 80;
    return block_columns(4 * depth_step * 100 / percent);
}

KernelFormat format_of(const ProductShape &shape, const LeftOperand &left, const RightOperand &right,
                       bool widens) {
    const bool streams = streams_weights(shape, right);
    const int64_t step = even_depth_step(shape.k, streams ? 8192 : depth_in_level1(4), 16);
    const int64_t columns = streams                                ? 2 * kMaxBlockColumns
                            : right.dtype == TL_FLOAT16 && !widens ? block_columns(2 * step)
                                                                   : float_block_columns(left, right, step);
    const int64_t rows = larger(block_rows(shape.k, step), right.is_packed ? 0 : 2 * rows_in_level2());
    const int64_t weight_bytes = (right.is_packed ? 0 : size_of(right.dtype)) + (widens ? 4 : 0);
    return {{}, shape.k, step, {rows, columns}, 4 * (step + kRowPadding), step * weight_bytes};
}

template <class A> TL_INLINE StripProduct<A> product_of(StripOf<A> strip, const Step &step) {
    return {step.rows.count, step.columns.count, step.depth.count,     strip,        step.panels,
            step.sums,       step.sums_stride,   step.depth.start > 0, step.prefetch};
}

// Float32 strips, by panels of float32 or half.
struct FloatKernel : PanelSource<RightOperand> {
    const LeftOperand &left;
    bool widens;
    KernelFormat format;

    StripProduct<float> pack_left(const Step &step, void *buffer) const {
        float *widened = static_cast<float *>(buffer);
        auto product =
            product_of(left.strip(step.batch, step.rows, step.depth, widened, format.row_bytes / 4), step);
        // Nothing is fetched ahead for unpacked weights, so each panel fetches a row of the next strip.
        if (!weights.is_packed && product.a.data != widened) {
            const int64_t row_bytes = product.a.stride * 4;
            product.prefetch = {address_of(product.a.data) + product.rows * row_bytes, row_bytes, 4 * 4};
        }
        return product;
    }

    void multiply(StripProduct<float> product, const Step &step) const {
        if (widens && widens_once(step.block_rows)) {
            // The block's first strip widens the weights for the others, behind any halves that it packed.
            const int64_t halves =
                weights.is_packed ? 0 : whole_panels(step.columns.count) * format.depth_step * 2;
            float *widened = at<float>(address_of(step.right_buffer) + halves);
            if (step.is_first_strip) return multiply_and_widen(product, widened), finish_rows(step);
            product.b = {address_of(widened), product.depth * kPanel * 4, TL_FLOAT32};
        }
        step.to ? finish_strip(product, *step.to) : multiply_strip(product);
    }
};

// Two half operands, on a CPU that multiplies halves.
struct HalfPairKernel : PanelSource<RightOperand> {
    const LeftOperand &left;
    HalfKernel *micro_kernel;
    KernelFormat format;

    StripOf<Half> pack_left(const Step &step, void *buffer) const {
        return left.half_strip(step.batch, step.rows, step.depth, static_cast<Half *>(buffer),
                               format.row_bytes / 4);
    }

    void multiply(StripOf<Half> strip, const Step &step) const {
        micro_kernel(product_of(strip, step));
        finish_rows(step);
    }
};

// So few columns would leave most lanes of a tile idle, so each sum is a dot product along the depth.
struct FewColumnsKernel {
    const LeftOperand &left;
    const RightOperand &right;
    int64_t depth, stride = whole_vectors(depth) + kRowPadding;
    KernelFormat format{{}, depth, depth, {block_rows(depth, depth), kPanel}, 4 * stride, 4 * stride};

    Panels stored(int64_t, Span, Span) const { return {}; }

    Panels pack_right(int64_t batch, Span terms, Span columns, void *buffer) const {
        const Panels panel = right.stored(batch, terms, columns);
        const int64_t size = size_of(panel.dtype);
        for (int64_t j = 0; j < columns.count; j++)
            read_floats(static_cast<float *>(buffer) + j * stride, panel.dtype, panel.data + j * size,
                        kPanel * size, depth);
        return {address_of(buffer), 0, TL_FLOAT32};
    }

    Strip pack_left(const Step &step, void *buffer) const {
        return left.strip(step.batch, step.rows, step.depth, static_cast<float *>(buffer), stride);
    }

    void multiply(Strip strip, const Step &step) const {
        for (int64_t r = 0; r < step.rows.count; r++) {
            const float *x = strip.data + r * strip.stride, *w = at<float>(step.panels.data);
            float *sums = step.sums + r * step.sums_stride;
            store(sums, Floats{});
            for (int64_t j = 0; j < step.columns.count; j++, w += stride) {
                Floats sum{};
                for_each_vector(depth, [&](int64_t i, int64_t lanes) TL_LAMBDA {
                    sum = fma(load_some(x + i, lanes), load_some(w + i, lanes), sum);
                });
                sums[j] = sum_lanes(sum);
            }
        }
        finish_rows(step);
    }
};

bool has_few_columns(const ProductShape &shape, const RightOperand &right) {
    return right.is_packed && 4 * shape.n <= kLanes && shape.m > 4 * kTileRows && shape.k >= 4 * kLanes &&
           shape.k <= 4096;
}

} // namespace

void multiply(const ProductShape &shape, const LeftOperand &left, const RightOperand &right,
              const Epilogue &epilogue) {
    if (shape.batches == 0 || shape.m == 0 || shape.n == 0) return;
    if (HalfKernel *halves =
            right.dtype == TL_FLOAT16 && left.holds_halves() ? active_half_kernel() : nullptr)
        return run_product(shape, HalfPairKernel{{right}, left, halves, format_of(shape, left, right, false)},
                           epilogue);
    if (has_few_columns(shape, right))
        return run_product(shape, FewColumnsKernel{left, right, shape.k}, epilogue);
    const bool widens = widens_blocks(shape, right);
    run_product(shape, FloatKernel{{right}, left, widens, format_of(shape, left, right, widens)}, epilogue);
}

} // namespace tl::TL_TARGET
