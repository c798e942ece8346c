// Exact 8-bit products. Zero points are taken out afterwards, through row and column sums:
// Σ(a - za)(b - zb) = Σab - za Σb - zb Σ(a - za), all modulo 2^32.
#include "kernels/gemm/integer_gemm.h"

#include "kernels/gemm/driver.h"
#include "runtime/lookahead.h"

namespace tl::TL_TARGET {
namespace {

int64_t padded_depth(int64_t k) { return round_up(k, 4); }
int64_t sums_offset(int64_t k, int64_t n) { return whole_panels(n) * padded_depth(k); }
// Flipping the top bit moves a byte between the signed and unsigned ranges.
uint8_t flip_unless(int dtype, int wanted) { return dtype == wanted ? 0 : 0x80; }

// Writes the weights' zero points as they are stored, padded to whole panels. False if all are 0.
bool read_zero_points(uint32_t *to, const tl_integer_gemm_plan &plan, tl_address given, int stored_dtype) {
    const uint32_t shift = plan.b_dtype == stored_dtype ? 0 : plan.b_dtype == TL_INT8 ? 128 : -128;
    const int64_t distinct = given && plan.b_zero_stride ? plan.n : 1, padded = whole_panels(plan.n);
    uint32_t found = 0;
    for (int64_t i = 0; i < distinct; i++) {
        const tl_address from = given + i * plan.b_zero_stride;
        const int32_t zero = !given                          ? 0
                             : plan.b_zero_dtype == TL_INT32 ? *at<int32_t>(from)
                             : plan.b_zero_dtype == TL_INT8  ? *at<int8_t>(from)
                                                             : *at<uint8_t>(from);
        found |= to[i] = zero + shift;
    }
    const uint32_t first = to[0];
    for (int64_t i = distinct; i < padded; i++) to[i] = first;
    return found;
}

// The whole depth is one pass, since the sums are integers.
struct ByteKernel {
    const tl_integer_gemm_plan &plan;
    const IntegerKernel &instructions;
    tl_address out;
    ByteRows a;
    const int8_t *b;
    const uint32_t *b_zeros; // as stored; null if all are zero
    float a_scale;
    int64_t depth = padded_depth(plan.k), stride = round_up(depth, 64) + 32;
    KernelFormat format{{},         depth, larger(depth, 1), {rows_in_level2(), block_columns(depth), true},
                        4 * stride, 0};

    struct ByteStrip {
        IntegerStrip bytes;
        uint32_t row_sums[kTileRows];
    };

    // A tile of Σab as stored, and what it takes to remove the zero points.
    struct Sums {
        const ByteStrip &strip;
        int64_t column;
        const int32_t *values;
    };

    Panels pack_right(int64_t batch, Span terms, Span columns, void *) const {
        return stored(batch, terms, columns);
    }

    Panels stored(int64_t, Span, Span columns) const {
        return {address_of(b + columns.start * depth), depth * kPanel, TL_INT8};
    }

    ByteStrip pack_left(const Step &step, void *buffer) const {
        ByteStrip strip{{static_cast<int>(step.rows.count), plan.k, stride, address_of(buffer)}, {}};
        instructions.read_strip(strip.bytes, {a.data + step.rows.start * plan.k, a.flip, a.zero},
                                b_zeros ? strip.row_sums : nullptr);
        return strip;
    }

    void multiply(const ByteStrip &strip, const Step &step) const {
        const Prefetch ahead = prefetch_for(step, 4 * kPanel);
        alignas(64) int32_t values[kTileRows * kPanel];
        for (int64_t p = 0; p * kPanel < step.columns.count; p++) {
            const Sums sums{strip, step.columns.start + p * kPanel, values};
            if (step.rows.count == kTileRows)
                step.to->epilogue.prefetch_tile<kTileRows, kTileVectors>(step.to->row, sums.column);
            instructions.multiply(strip.bytes, at<int8_t>(step.panels.data + p * step.panels.stride), values,
                                  ahead.data + p * ahead.stride, ahead.step);
            finish(sums, *step.to);
        }
    }

    TL_LAMBDA Ints exact(const Sums &sums, int64_t r, int i) const {
        const int64_t column = sums.column + i;
        Words sum = load_bits<Words>(sums.values + r * kPanel + i);
        if (const uint32_t zero = sums.strip.bytes.zero)
            sum -= zero * load_bits<Words>(b + sums_offset(plan.k, plan.n) + 4 * column);
        if (b_zeros) sum -= sums.strip.row_sums[r] * load_bits<Words>(b_zeros + column);
        return bit_cast<Ints>(sum);
    }

    template <int Rows> void finish_whole(const Sums &sums, const Destination &to, int64_t first) const {
        Floats scaled[Rows][kTileVectors];
        for_each_sum(scaled, [&](Floats &sum, int r, int i)
                                 TL_LAMBDA { sum = to_floats(exact(sums, first + r, i)) * a_scale; });
        to.epilogue.finish_tile(to.row + first, sums.column, scaled);
    }

    void finish(const Sums &sums, const Destination &to) const {
        const int64_t rows = sums.strip.bytes.rows, columns = smaller(kPanel, plan.n - sums.column);
        if (plan.epilogue.out_dtype == TL_INT32) {
            for (int64_t r = 0; r < rows; r++)
                for (int i = 0; i < columns; i += kLanes)
                    store_some(at<int32_t>(out) + (to.row + r) * plan.n + sums.column + i, exact(sums, r, i),
                               columns - i);
        } else if (columns < kPanel) {
            float scaled[kTileRows * kPanel];
            for (int i = 0; i < rows * kPanel; i += kLanes)
                store(scaled + i, to_floats(exact(sums, i / kPanel, i % kPanel)) * a_scale);
            to.epilogue.finish(to.row, sums.column, rows, columns, scaled, kPanel);
        } else if (rows == kTileRows) {
            finish_whole<kTileRows>(sums, to, 0);
        } else {
            for (int64_t r = 0; r < rows; r++) finish_whole<1>(sums, to, r);
        }
    }
};

} // namespace

int64_t packed_integer_bytes(int64_t k, int64_t n) { return sums_offset(k, n) + 4 * whole_panels(n); }

void pack_integers(int dtype, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, tl_address out,
                   tl_address b) {
    const IntegerKernel &kernel = active_integer_kernel();
    const uint8_t flip = flip_unless(dtype, kernel.weight_dtype);
    parallel_ranges(divide_up(n, kPanel), 4 * k * kPanel, [&](int64_t begin, int64_t end) {
        for (int64_t first = begin * kPanel; first < end * kPanel; first += kPanel)
            kernel.pack_panel(at<int8_t>(out + first * padded_depth(k)),
                              at<void>(out + sums_offset(k, n) + 4 * first), b + first * column_stride,
                              row_stride, column_stride, k, n - first, flip);
    });
}

int integer_gemm(const tl_integer_gemm_plan *plan, tl_address out, tl_address a, tl_address a_zero_point,
                 tl_address a_scale, tl_address b, tl_address b_zero_points, tl_address scale,
                 tl_address bias, tl_address residual) {
    if (plan->m == 0 || plan->n == 0) return TL_OK;
    const IntegerKernel &kernel = active_integer_kernel();
    Scratch<uint32_t> b_zeros(whole_panels(plan->n));
    const bool has_b_zeros = read_zero_points(b_zeros, *plan, b_zero_points, kernel.weight_dtype);
    const uint8_t a_flip = flip_unless(plan->a_dtype, TL_UINT8);
    const uint8_t a_zero = (a_zero_point ? *at<uint8_t>(a_zero_point) : 0) ^ a_flip;
    const Epilogue epilogue(plan->epilogue, plan->n, out, scale, bias, residual);
    const ByteKernel bytes{*plan,
                           kernel,
                           out,
                           {at<uint8_t>(a), a_flip, a_zero},
                           at<int8_t>(b),
                           has_b_zeros ? static_cast<uint32_t *>(b_zeros) : nullptr,
                           a_scale ? *at<float>(a_scale) : 1};
    run_product({1, plan->m, plan->n, plan->k, false}, bytes, epilogue);
    note_streamed(b, sums_offset(plan->k, plan->n));
    return TL_OK;
}

} // namespace tl::TL_TARGET
