// Exact 8-bit products. Zero points are taken out afterwards, through row and column sums:
// Σ(a - za)(b - zb) = Σab - za Σb - zb Σ(a - za), all modulo 2^32.
#include "kernels/integer_gemm.h"

#include "kernels/blocking.h"
#include "kernels/epilogue.h"

namespace tl::TL_TARGET {
namespace {

int64_t padded_depth(int64_t k) { return round_up(k, 4); }
int64_t sums_offset(int64_t k, int64_t n) { return whole_panels(n) * padded_depth(k); }
int64_t flag_offset(int64_t k, int64_t n) { return sums_offset(k, n) + 4 * whole_panels(n); }
// Flipping the top bit moves a byte between the signed and unsigned ranges.
uint8_t flip_unless(int dtype, int wanted) { return dtype == wanted ? 0 : 0x80; }

bool are_small(tl_address b, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, uint8_t flip) {
    if (row_stride < column_stride) return are_small(b, n, k, column_stride, row_stride, flip);
    bool found = false;
    for (int64_t row = 0; row < k && !found; row++)
        for (int64_t column = 0; column < n; column++) {
            const uint8_t weight = *at<uint8_t>(b + row * row_stride + column * column_stride) ^ flip;
            found |= static_cast<uint8_t>(weight + kSmallWeight) > 2 * kSmallWeight;
        }
    return !found;
}

struct IntegerJob {
    const tl_integer_gemm_plan &plan;
    const IntegerKernel &kernel;
    const Blocking &blocking;
    const Epilogue &epilogue;
    tl_address out;
    const uint8_t *a;
    const int8_t *b;
    uint32_t a_zero;        // as stored
    const int32_t *b_zeros; // as stored; null if all are zero
    float a_scale;

    // Returns Σ(a - za), if it is needed.
    uint32_t read_row(void *to, int64_t row) const {
        const uint8_t flip = flip_unless(plan.a_dtype, TL_UINT8);
        return kernel.read_row(to, a + row * plan.k, plan.k, flip, b_zeros) -
               static_cast<uint32_t>(plan.k) * a_zero;
    }

    void finish_row(const Block &block, int64_t row, uint32_t row_sum, const int32_t *sums,
                    float *scaled) const {
        const int8_t *column_sums = b + sums_offset(plan.k, plan.n) + 4 * block.column;
        const bool stays_integer = plan.epilogue.out_dtype == TL_INT32;
        for_each_vector(block.columns, [&](int64_t i, int64_t lanes) TL_LAMBDA {
            Words exact = load_bits<Words>(sums + i) - a_zero * load_bits<Words>(column_sums + 4 * i);
            if (b_zeros) exact -= row_sum * load_bits<Words>(b_zeros + block.column + i);
            if (stays_integer)
                store_some(at<int32_t>(out) + row * plan.n + block.column + i, bit_cast<Ints>(exact), lanes);
            else store(scaled + i, to_floats(bit_cast<Ints>(exact)) * a_scale);
        });
        if (!stays_integer) epilogue.finish(row, block.column, 1, block.columns, scaled, 0);
    }

    void operator()(int64_t task) const {
        const Block block = blocking[task], next = blocking[smaller(task + 1, blocking.count() - 1)];
        const int64_t depth = padded_depth(plan.k), width = whole_panels(block.columns);
        const int64_t a_stride = round_up(depth, 64) + 32, strips = divide_up(block.rows, kTileRows);
        const int64_t row_bytes = a_stride * kernel.activation_bytes;
        Scratch<char> strip(kTileRows * row_bytes);
        Scratch<int32_t> sums(kTileRows * width);
        Scratch<float> scaled(width);
        const int64_t ahead_step = divide_up(4 * kPanel, strips);
        tl_address ahead = address_of(b) + (strips == 1 ? block.column * depth + 2048 : next.column * depth);
        for (int64_t row = 0, rows; row < block.rows; row += rows) {
            rows = strip_height(block.rows - row);
            uint32_t row_sums[kTileRows];
            for (int64_t r = 0; r < rows; r++)
                row_sums[r] = read_row(strip + r * row_bytes, block.row + row + r);
            for (int64_t n = 0; n < width; n += kPanel, ahead += depth / 4 * ahead_step)
                kernel.multiply(static_cast<int>(rows), depth, strip, a_stride,
                                b + (block.column + n) * depth, sums + n, width, ahead, ahead_step);
            for (int64_t r = 0; r < rows; r++)
                finish_row(block, block.row + row + r, row_sums[r], sums + r * width, scaled);
        }
    }
};

} // namespace

int64_t packed_integer_bytes(int64_t k, int64_t n) { return flag_offset(k, n) + 4; }

void pack_integers(int dtype, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, tl_address out,
                   tl_address b) {
    const uint8_t flip = flip_unless(dtype, TL_INT8);
    const bool is_small = are_small(b, k, n, row_stride, column_stride, flip);
    *at<uint8_t>(out + flag_offset(k, n)) = is_small;
    parallel_ranges(divide_up(n, kPanel), 4 * k * kPanel, [=](int64_t begin, int64_t end) {
        for (int64_t first = begin * kPanel; first < end * kPanel; first += kPanel)
            active_integer_kernel(is_small).pack_panel(
                at<int8_t>(out + first * padded_depth(k)), at<void>(out + sums_offset(k, n) + 4 * first),
                b + first * column_stride, row_stride, column_stride, k, n - first, flip);
    });
}

int integer_gemm(const tl_integer_gemm_plan *plan, tl_address out, tl_address a, tl_address a_zero_point,
                 tl_address a_scale, tl_address b, tl_address b_zero_points, tl_address scale,
                 tl_address bias, tl_address residual) {
    if (plan->m == 0 || plan->n == 0) return TL_OK;
    Scratch<int32_t> b_zeros(whole_panels(plan->n));
    const uint32_t b_shift = flip_unless(plan->b_dtype, TL_INT8);
    int32_t any_zero = 0;
    for (int64_t i = 0; i < whole_panels(plan->n); i++) {
        const uint32_t given = b_zero_points && i < plan->n ? at<uint32_t>(b_zero_points)[i] : 0;
        any_zero |= b_zeros[i] = i < plan->n ? static_cast<int32_t>(given - b_shift) : 0;
    }
    const uint8_t a_zero =
        (a_zero_point ? *at<uint8_t>(a_zero_point) : 0) ^ flip_unless(plan->a_dtype, TL_UINT8);
    const Epilogue epilogue(plan->epilogue, plan->n, out, scale, bias, residual);
    const IntegerKernel &kernel = active_integer_kernel(*at<uint8_t>(b + flag_offset(plan->k, plan->n)));
    const BlockSizes sizes = block_sizes();
    const Blocking blocking(1, plan->m, plan->n, plan->k, sizes.rows,
                            smaller(sizes.right_bytes / larger(plan->k, 1), sizes.columns));
    blocking.run(IntegerJob{*plan, kernel, blocking, epilogue, out, at<uint8_t>(a), at<int8_t>(b),
                            static_cast<uint32_t>(a_zero + kernel.activation_offset),
                            any_zero ? static_cast<int32_t *>(b_zeros) : nullptr,
                            a_scale ? *at<float>(a_scale) : 1});
    return TL_OK;
}

} // namespace tl::TL_TARGET
