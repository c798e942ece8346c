// Matrix products and convolutions.
#include <cmath>

#include "selftest/window.h"

namespace tl::selftest {
namespace {

struct Sizes {
    int64_t m, n, k;
};

// One dimension at most is long enough for several cache blocks, which keeps emulated runs short.
Sizes random_sizes(Trial &trial) {
    Sizes sizes{trial.one_in(3) ? trial.between(1, 4) : trial.size(50), trial.size(110), trial.size(140)};
    if (trial.one_in(25)) return {sizes.m, sizes.n, 0};
    if (trial.one_in(3)) sizes.k = trial.between(380, 900);
    else if (trial.one_in(6)) sizes.n = trial.between(500, 1100);
    else if (trial.one_in(6)) sizes.m = trial.between(260, 600);
    return sizes;
}

// With whole values, sums are exact in any order and even in half.
Values product_values(Trial &trial) {
    return trial.pick({Values::kWhole, Values::kWhole, Values::kReal, Values::kNonFinite});
}

double sum_error(Values values, int64_t terms) { return values == Values::kWhole ? 0 : 1e-6 * (terms + 8); }

// Targets may round a 16-bit operand differently, and each such step is about 2e-4 of a typical value.
double short_error(int64_t terms) { return 3e-3 * std::sqrt(terms); }

struct Finish {
    tl_epilogue spec;
    tl_address scale, bias, residual, out;
};

Finish random_finish(Trial &trial, int64_t rows, int64_t columns, double error) {
    Finish finish{{trial.float_dtype(), trial.float_dtype(), trial.float_dtype(), trial.float_dtype(), -1,
                   0.25f, -kInfinity, kInfinity, trial.one_in(4)},
                  0,
                  0,
                  0,
                  0};
    tl_epilogue &spec = finish.spec;
    if (trial.one_in(4)) spec.low = -3, spec.high = 6;
    if (trial.one_in(4)) spec.function = function_code(trial.pick({"gelu", "leaky_relu"}));
    if (trial.one_in(3))
        finish.scale = trial.input(spec.scale_dtype, spec.has_one_scale ? 1 : columns, Values::kReal);
    if (trial.one_in(2)) finish.bias = trial.input(spec.bias_dtype, columns, Values::kReal);
    if (trial.one_in(3)) finish.residual = trial.input(spec.residual_dtype, rows * columns, Values::kReal);
    const bool is_exact = error == 0 && spec.function < 0;
    finish.out =
        trial.output(spec.out_dtype, rows * columns, is_exact ? Tolerance{} : Tolerance{error + 1e-30, 1e-6});
    return finish;
}

struct Matrix {
    int dtype;
    tl_address data;
    int64_t batch_stride, row_stride, column_stride;

    double operator()(int64_t row, int64_t column) const {
        return read_value(dtype, data + row * row_stride + column * column_stride, 0);
    }
};

Matrix random_matrix(Trial &trial, int dtype, int64_t batches, int64_t rows, int64_t columns, Values values) {
    const int64_t step = trial.one_in(8) ? 2 : 1, padding = trial.pick({0, 0, 3}), size = size_of(dtype);
    const bool transposed = trial.one_in(2);
    const int64_t down = transposed ? step : columns * step + padding,
                  across = transposed ? rows * step + padding : step;
    const int64_t span = rows && columns ? (rows - 1) * down + (columns - 1) * across + 1 : 0;
    return {dtype, trial.input(dtype, batches * span, values), span * size, down * size, across * size};
}

tl_address pack(Trial &trial, const Matrix &b, int64_t batches, int64_t k, int64_t n) {
    const int64_t bytes = tl_packed_bytes(b.dtype, k, n);
    const tl_address packed = trial.buffer(batches * bytes);
    for (int64_t i = 0; i < batches; i++)
        trial.succeeds(tl_pack(b.dtype, k, n, b.row_stride, b.column_stride, packed + i * bytes,
                               b.data + i * b.batch_stride));
    return packed;
}

// Of packed halves. 0 if one of the matrices is declined.
tl_address pack_shorts(Trial &trial, tl_address halves, int64_t batches, int64_t k, int64_t n, int64_t taps) {
    const int64_t bytes = tl_packed_short_bytes(k, n, taps);
    const tl_address packed = trial.buffer(batches * bytes);
    int32_t verdict = TL_SUITS;
    for (int64_t i = 0; i < batches && verdict == TL_SUITS; i++)
        trial.succeeds(tl_pack_shorts(k, n, taps, packed + i * bytes,
                                      halves + i * tl_packed_bytes(TL_FLOAT16, k, n), &verdict));
    return verdict == TL_SUITS ? packed : 0;
}

void call_gemm(Trial &trial, int64_t batches, Sizes sizes, const Matrix &a, const Matrix &b,
               const Finish &finish, int storage, int64_t block_size = 0, bool has_zero_points = false) {
    const int64_t strides[] = {0, a.batch_stride, b.batch_stride};
    const tl_gemm_plan plan{{1, 3, &batches, strides, {finish.spec.out_dtype, a.dtype, b.dtype}},
                            sizes.m,
                            sizes.n,
                            sizes.k,
                            a.row_stride,
                            a.column_stride,
                            b.row_stride,
                            b.column_stride,
                            storage,
                            block_size,
                            has_zero_points,
                            finish.spec};
    trial.succeeds(tl_gemm(&plan, finish.out, a.data, b.data, finish.scale, finish.bias, finish.residual));
}

void gemm_of(Trial &trial, int a_dtype, int b_dtype, Values values) {
    const Sizes sizes = random_sizes(trial);
    const int64_t batches = trial.pick({1, 1, 2});
    const Matrix a = random_matrix(trial, a_dtype, batches, sizes.m, sizes.k, values);
    Matrix b = random_matrix(trial, b_dtype, batches, sizes.k, sizes.n, values);
    const bool packed = trial.one_in(2);
    if (packed) b.data = pack(trial, b, 1, sizes.k, sizes.n);
    const Finish finish = random_finish(trial, batches * sizes.m, sizes.n, sum_error(values, sizes.k));
    call_gemm(trial, batches, sizes, a, b, finish, packed ? TL_PACKED : TL_STRIDED);
}

void gemm(Trial &trial) {
    gemm_of(trial, trial.number & 1 ? TL_FLOAT32 : TL_FLOAT16, trial.number % 3 ? TL_FLOAT16 : TL_FLOAT32,
            product_values(trial));
}

void shorts(Trial &trial) {
    Sizes sizes = random_sizes(trial);
    sizes.k += 24, sizes.n += 8;
    const int64_t batches = trial.pick({1, 1, 2});
    const Matrix a =
        random_matrix(trial, trial.float_dtype(), batches, sizes.m, sizes.k, product_values(trial));
    const Matrix b = random_matrix(trial, TL_FLOAT16, 1, sizes.k, sizes.n, Values::kReal);
    const tl_address packed = pack_shorts(trial, pack(trial, b, 1, sizes.k, sizes.n), 1, sizes.k, sizes.n, 1);
    const Finish finish = random_finish(trial, batches * sizes.m, sizes.n, short_error(sizes.k));
    trial.expect(packed, "dense weights suit 16-bit integers");
    if (packed) call_gemm(trial, batches, sizes, a, {TL_FLOAT16, packed, 0, 0, 0}, finish, TL_PACKED_SHORTS);
}

// Rows that are parallel to columns reach the bound on a run's sum.
void short_overflow(Trial &trial) {
    const int64_t n = trial.between(8, 40), k = trial.pick({248, 256, 512, 768});
    const Matrix b{TL_FLOAT16, trial.input(TL_FLOAT16, n * k, Values::kReal), 0, 2, 2 * k};
    for (int64_t i = 0; i < n * k; i++)
        write_value(TL_FLOAT16, b.data, i, std::copysign(1, read_value(TL_FLOAT16, b.data, i)));
    const tl_address packed = pack_shorts(trial, pack(trial, b, 1, k, n), 1, k, n, 1);
    const Finish finish{
        {TL_FLOAT32, 0, 0, 0, -1, 0, -kInfinity, kInfinity, false}, 0, 0, 0, trial.buffer(4 * n * n)};
    trial.expect(packed, "signs suit 16-bit integers");
    if (!packed) return;
    call_gemm(trial, 1, {n, n, k}, {TL_FLOAT16, b.data, 0, 2 * k, 2}, {TL_FLOAT16, packed, 0, 0, 0}, finish,
              TL_PACKED_SHORTS);
    for (int64_t i = 0; i < n; i++)
        trial.expect(std::fabs(at<float>(finish.out)[i * n + i] - k) < 4e-4 * k, "no run overflows");
}

template <bool AsShorts> void nibbles(Trial &trial) {
    Sizes sizes = random_sizes(trial);
    if (AsShorts) sizes.m += 30, sizes.k++;
    const int64_t block_size = trial.pick({8, 16, 24, 32, 128}),
                  blocks = sizes.n * divide_up(sizes.k, block_size);
    const Values values = AsShorts ? Values::kReal : trial.pick({Values::kWhole, Values::kReal});
    const tl_address weights = trial.input(TL_UINT8, blocks * block_size / 2, Values::kBits),
                     scales = trial.input(TL_FLOAT32, blocks, values);
    const tl_address zero_points = trial.one_in(2) ? 0 : trial.input(TL_FLOAT32, blocks, values);
    const tl_address packed =
        trial.buffer(tl_packed_nibble_bytes(sizes.k, sizes.n, block_size, zero_points != 0) +
                     (AsShorts ? tl_nibble_scale_bytes(sizes.k, sizes.n) : 0));
    trial.succeeds(tl_pack_nibbles(sizes.k, sizes.n, block_size, packed, weights, scales, zero_points));
    const Matrix a = random_matrix(trial, trial.float_dtype(), 1, sizes.m, sizes.k,
                                   AsShorts ? product_values(trial) : values);
    const Finish finish = random_finish(trial, sizes.m, sizes.n,
                                        8 * (AsShorts ? short_error(sizes.k) : sum_error(values, sizes.k)));
    int32_t verdict = TL_SPARSE;
    if (AsShorts)
        trial.succeeds(tl_scale_nibbles(sizes.k, sizes.n, block_size, zero_points != 0, packed, &verdict));
    call_gemm(trial, 1, sizes, a, {TL_FLOAT32, packed, 0, 0, 0}, finish,
              verdict == TL_SUITS ? TL_SCALED_NIBBLES : TL_PACKED_NIBBLES, block_size, zero_points != 0);
}

// Most real activations lie near their zero point, which x86 without VNNI takes advantage of.
void gather_around(Trial &trial, const Matrix &a, int64_t count, int64_t zero) {
    const int64_t spread = trial.pick({64, 66, 70}), outlier_odds = trial.pick({30, 300});
    const int64_t lowest = a.dtype == TL_INT8 ? -128 : 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t value = larger(lowest, smaller(lowest + 255, zero + trial.between(-spread, spread)));
        if (!trial.one_in(outlier_odds)) at<uint8_t>(a.data)[i] = static_cast<uint8_t>(value);
    }
}

void integers(Trial &trial) {
    const auto [m, n, k] = random_sizes(trial);
    const int a_dtype = trial.pick({TL_UINT8, TL_INT8});
    const Matrix a{a_dtype, trial.input(a_dtype, m * k, Values::kBits), 0, k, 1};
    const Matrix b = random_matrix(trial, trial.pick({TL_UINT8, TL_INT8}), 1, k, n, Values::kBits);
    const tl_address a_zero = trial.one_in(3) ? 0 : trial.input(a_dtype, 1, Values::kBits),
                     b_zeros = trial.one_in(2) ? 0 : trial.buffer(4 * n);
    if (!trial.one_in(4)) gather_around(trial, a, m * k, a_zero ? read_value(a_dtype, a_zero, 0) : 0);
    for (int64_t i = 0; b_zeros && i < n; i++) at<int32_t>(b_zeros)[i] = trial.between(-128, 255);
    const tl_address packed = pack(trial, b, 1, k, n), sums = trial.output(TL_INT32, m * n);
    tl_integer_gemm_plan plan{m, n, k, a_dtype, b.dtype, TL_INT32, 4, {}};
    plan.epilogue.out_dtype = TL_INT32;
    trial.succeeds(tl_integer_gemm(&plan, sums, a.data, a_zero, 0, packed, b_zeros, 0, 0, 0));
    double corner = 0;
    for (int64_t i = 0; i < k; i++)
        corner += (a(m - 1, i) - (a_zero ? read_value(a_dtype, a_zero, 0) : 0)) *
                  (b(i, n - 1) - (b_zeros ? at<int32_t>(b_zeros)[n - 1] : 0));
    trial.expect(at<int32_t>(sums)[m * n - 1] == corner, "the last sum is exact");
    const Finish finish = random_finish(trial, m, n, 0);
    const float a_scale = 1e-4f;
    plan.epilogue = finish.spec;
    trial.succeeds(tl_integer_gemm(&plan, finish.out, a.data, a_zero, address_of(&a_scale), packed, b_zeros,
                                   finish.scale, finish.bias, finish.residual));
}

void convolve(Trial &trial, int method, int in_dtype, int weight_dtype, Values values) {
    const bool is_gemm = method == TL_CONV_GEMM, is_depthwise = method == TL_CONV_DEPTHWISE;
    const int64_t depth = is_depthwise ? trial.pick({1, 1, 1, 2, 4, 8, 16}) : trial.size(50);
    const int64_t width = is_depthwise ? depth : trial.size(50);
    const int64_t groups = is_depthwise ? trial.size(150 / depth) : is_gemm ? trial.pick({1, 1, 2}) : 1;
    const tl_window window = random_window(trial, groups * depth, method == TL_CONV_WINOGRAD);
    const int64_t k = method == TL_CONV_WINOGRAD ? depth : volume(window.kernel) * depth,
                  matrices = is_gemm ? groups : 36;
    const tl_address in =
        trial.input(in_dtype, window.images * volume(window.input) * window.channels, values);
    const tl_address weight =
        is_depthwise
            ? trial.input(TL_FLOAT32, k * groups * width, values)
            : pack(trial, random_matrix(trial, weight_dtype, matrices, k, width, values), matrices, k, width);
    const Finish finish =
        random_finish(trial, window.images * volume(window.output), groups * width, sum_error(values, k));
    const tl_conv_plan plan{window, groups * width, groups, method, in_dtype, weight_dtype, finish.spec};
    trial.succeeds(tl_conv(&plan, finish.out, in, weight, finish.scale, finish.bias, finish.residual));
}

void conv(Trial &trial) {
    const int in_dtype = trial.float_dtype(), weight_dtype = trial.float_dtype();
    convolve(trial, TL_CONV_GEMM, in_dtype, weight_dtype, product_values(trial));
}

void short_conv(Trial &trial) {
    const int64_t groups = trial.pick({1, 1, 2}), width = trial.between(8, 50);
    const int64_t depth = trial.one_in(8) ? trial.between(257, 300) : trial.between(20, 70);
    const tl_window window = random_window(trial, groups * depth);
    const int64_t taps = volume(window.kernel), k = taps * depth;
    const int in_dtype = trial.float_dtype();
    const tl_address in =
        trial.input(in_dtype, window.images * volume(window.input) * window.channels, product_values(trial));
    const Matrix b = random_matrix(trial, TL_FLOAT16, groups, k, width, Values::kReal);
    const tl_address weight = pack_shorts(trial, pack(trial, b, groups, k, width), groups, k, width, taps);
    const Finish finish =
        random_finish(trial, window.images * volume(window.output), groups * width, short_error(k));
    const tl_conv_plan plan{window, groups * width, groups, TL_CONV_GEMM, in_dtype, TL_INT16, finish.spec};
    trial.expect(weight, "dense filters suit 16-bit integers");
    if (weight)
        trial.succeeds(tl_conv(&plan, finish.out, in, weight, finish.scale, finish.bias, finish.residual));
}

void depthwise(Trial &trial) {
    const int in_dtype = trial.float_dtype();
    convolve(trial, TL_CONV_DEPTHWISE, in_dtype, TL_FLOAT32, product_values(trial));
}

void winograd(Trial &trial) {
    convolve(trial, TL_CONV_WINOGRAD, trial.float_dtype(), TL_FLOAT32, Values::kWhole);
}

// The sum of `count` halves, through a product: `first`, and then ones.
double sum_by_product(Trial &trial, double first, int64_t count) {
    const Matrix a{TL_FLOAT16, trial.buffer(2 * count), 0, 0, 2};
    Matrix ones{TL_FLOAT16, trial.buffer(2), 0, 0, 0};
    write_value(TL_FLOAT16, ones.data, 0, 1);
    for (int64_t i = 0; i < count; i++) write_value(TL_FLOAT16, a.data, i, i ? 1 : first);
    ones.data = pack(trial, ones, 1, count, 1);
    const Finish finish{{TL_FLOAT32, 0, 0, 0, -1, 0, -kInfinity, kInfinity, false}, 0, 0, 0, trial.buffer(4)};
    call_gemm(trial, 1, {1, 1, count}, a, ones, finish, TL_PACKED);
    return *at<float>(finish.out);
}

void half_accumulation(Trial &trial) {
    // Half cannot add 1 to 2048, so the first run of 64 terms loses its 63 ones, and no other run any.
    trial.expect(sum_by_product(trial, 2048, 4096) == 2048 + 4095, "sums are float32 by default");
    tl_set_half_accumulation(true);
    trial.expect(sum_by_product(trial, 2048, 4096) == 2048 + 4095 - 63 * tl_has_half_accumulation(),
                 "runs of 64 terms sum in half");
    if (trial.number % 2) gemm_of(trial, TL_FLOAT16, TL_FLOAT16, Values::kWhole);
    else convolve(trial, TL_CONV_GEMM, TL_FLOAT16, TL_FLOAT16, Values::kWhole);
    tl_set_half_accumulation(false);
}

} // namespace

std::vector<Group> product_groups() {
    return {{"gemm", 200, gemm},
            {"nibbles", 50, nibbles<false>},
            {"shorts", 70, shorts},
            {"short_overflow", 6, short_overflow},
            {"short_nibbles", 16, nibbles<true>},
            {"short_conv", 24, short_conv},
            {"integers", 70, integers},
            {"conv", 60, conv},
            {"depthwise", 80, depthwise},
            {"winograd", 16, winograd},
            {"half_accumulation", 40, half_accumulation}};
}

} // namespace tl::selftest
