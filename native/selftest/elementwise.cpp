// Copies, casts, gathers and elementwise programs.
#include "selftest/trial.h"

namespace tl::selftest {
namespace {

// A loop nest whose operands are dense, padded, strided, transposed or broadcast.
class Nest {
  public:
    Nest(Trial &trial, bool dense) : trial_(trial), dense_(dense) {
        const bool large = trial.one_in(12);
        shape_[0] = trial.between(1, 2);
        shape_[1] = large ? 23 : trial.between(1, 5);
        shape_[2] = large ? trial.between(1400, 1500) : trial.size(600);
    }

    tl_address output(int dtype, Tolerance tolerance = {}) {
        return trial_.output(dtype, add(dtype, false, dense_), tolerance);
    }
    tl_address dense_output(int dtype) { return trial_.output(dtype, add(dtype, false, true)); }
    tl_address input(int dtype, Values values) {
        return trial_.input(dtype, add(dtype, true, dense_), values);
    }

    tl_loop loop{3, 0, shape_, strides_[0], {}};

  private:
    // Returns how many elements the new operand spans.
    int64_t add(int dtype, bool may_broadcast, bool dense) {
        const bool transposed = !dense && trial_.one_in(5);
        int64_t step = !dense && trial_.one_in(5) ? 2 : 1, span = 1;
        for (const int d : {transposed ? 1 : 2, transposed ? 2 : 1, 0}) {
            const bool broadcast = !dense && may_broadcast && trial_.one_in(6);
            strides_[loop.operands][d] = broadcast ? 0 : step * size_of(dtype);
            if (broadcast) continue;
            span += (shape_[d] - 1) * step;
            step = step * shape_[d] + trial_.pick({0, 0, 3});
        }
        loop.dtypes[loop.operands++] = dtype;
        return span;
    }

    Trial &trial_;
    bool dense_;
    int64_t shape_[3], strides_[TL_MAX_OPERANDS][3];
};

constexpr int kDtypes = TL_FLOAT64 + 1;

int function_count() {
    int count = 0;
    while (tl_function_name(count)) count++;
    return count;
}

void copy_between(Trial &trial, int to, int from) {
    Nest nest(trial, trial.one_in(2));
    const tl_address out = nest.output(to),
                     in = nest.input(from, trial.pick({Values::kSpecial, Values::kBits, Values::kReal}));
    trial.succeeds(tl_copy(&nest.loop, out, in));
}

void copy_any(Trial &trial) {
    const int pair = trial.number * 37 % (kDtypes * kDtypes);
    copy_between(trial, pair / kDtypes, pair % kDtypes);
}

// The pairs that targets vectorize.
void cast(Trial &trial) {
    const int other = trial.pick({TL_FLOAT16, TL_FLOAT16, TL_BFLOAT16, TL_BOOL, TL_UINT8, TL_INT8, TL_INT32});
    if (trial.one_in(2)) copy_between(trial, other, TL_FLOAT32);
    else copy_between(trial, TL_FLOAT32, other);
}

// Polynomials round differently with and without FMA. They follow the exact unary functions.
Tolerance tolerance_of(int code, int dtype) {
    if (dtype == TL_FLOAT16 || tl_function_arity(code) > 1 || code < function_code("rsqrt")) return {};
    const bool crosses_zero = code == function_code("sin") || code == function_code("cos");
    // gelu_tanh exponentiates a polynomial, which magnifies its rounding up to 100 times.
    return {crosses_zero ? 2e-7 : 1e-42, code == function_code("gelu_tanh") ? 3e-5 : 1e-6};
}

void map_function(Trial &trial) {
    const int code = trial.number % function_count(), arity = tl_function_arity(code);
    const int dtype = trial.number / function_count() % 2 ? TL_FLOAT16 : TL_FLOAT32;
    Nest nest(trial, trial.one_in(2));
    tl_address operands[4] = {nest.output(dtype, tolerance_of(code, dtype))};
    for (int i = 1; i <= arity; i++) operands[i] = nest.input(dtype, Values::kSpecial);
    const tl_instruction call{code, arity, {0, arity > 1, arity - 1}};
    const tl_map_plan plan{nest.loop, 0, arity + 1, 1, nullptr, &call};
    trial.succeeds(tl_map(&plan, operands));
}

void map_every_half(Trial &trial) {
    const int code = trial.number % function_count();
    if (tl_function_arity(code) > 1) return;
    const int64_t shape[] = {1, 65536}, strides[] = {0, 2, 0, 2};
    const tl_address in = trial.buffer(2 * 65536), out = trial.output(TL_FLOAT16, 65536);
    for (int bits = 0; bits < 65536; bits++) at<uint16_t>(in)[bits] = bits;
    const tl_instruction call{code, 1, {}};
    const tl_map_plan plan{{2, 2, shape, strides, {TL_FLOAT16, TL_FLOAT16}}, 0, 2, 1, nullptr, &call};
    const tl_call launched{tl_find_kernel("map"), &plan};
    trial.succeeds(tl_launch3(&launched, out, in, 0));
}

// where(mask, x * y + 0.75, y), on mixed dtypes.
void map_program(Trial &trial) {
    Nest nest(trial, false);
    const tl_address operands[] = {
        nest.output(trial.pick({TL_FLOAT16, TL_FLOAT32, TL_BFLOAT16, TL_BOOL})),
        nest.input(trial.float_dtype(), Values::kSpecial),
        nest.input(trial.pick({TL_FLOAT16, TL_BFLOAT16, TL_INT8, TL_INT64}), Values::kReal),
        nest.input(TL_BOOL, Values::kBits)};
    const float constant = 0.75f;
    const tl_instruction code[] = {{function_code("mul"), 4, {0, 1, 1}},
                                   {function_code("add"), 4, {4, 3, 3}},
                                   {function_code("where"), 5, {2, 4, 1}}};
    const tl_map_plan plan{nest.loop, 1, 6, 3, &constant, code};
    trial.succeeds(tl_map(&plan, operands));
}

void gather(Trial &trial) {
    const int64_t outer = trial.between(1, 3), length = trial.size(50), count = trial.size(900),
                  item = trial.size(200);
    const tl_address in = trial.input(TL_UINT8, outer * length * item, Values::kBits),
                     indices = trial.buffer(8 * count);
    for (int64_t i = 0; i < count; i++) at<int64_t>(indices)[i] = trial.between(-length, length - 1);
    const tl_address out = trial.output(TL_UINT8, outer * count * item);
    trial.succeeds(tl_gather(out, in, indices, outer, length, count, item, true));
    at<int64_t>(indices)[count - 1] = trial.pick({length, -length - 1, INT64_MIN});
    trial.expect(tl_gather(out, in, indices, outer, length, count, item, true) == TL_INDEX_OUT_OF_RANGE,
                 "a bad index is refused");
}

void map_integers(Trial &trial) {
    const int function = trial.number % (TL_WHERE + 1), dtype = trial.pick({TL_UINT8, TL_INT32, TL_INT64});
    const bool gives_flags = function >= TL_EQ && function <= TL_LOGICAL_XOR;
    Nest nest(trial, trial.one_in(2));
    tl_address operands[4] = {nest.dense_output(gives_flags ? TL_BOOL : dtype)}, *next = operands + 1;
    if (function == TL_WHERE) *next++ = nest.input(TL_BOOL, Values::kWhole);
    for (int i = 0; i < 2; i++) *next++ = nest.input(dtype, trial.pick({Values::kBits, Values::kWhole}));
    const tl_integer_map_plan plan{nest.loop, function};
    const int status = tl_map_integers(&plan, operands);
    const bool divides = function >= TL_DIV && function <= TL_REMAINDER;
    trial.expect(status == TL_OK || (divides && status == TL_DIVISION_BY_ZERO), "only a division can fail");
}

} // namespace

std::vector<Group> elementwise_groups() {
    return {{"copy", kDtypes * kDtypes, copy_any},
            {"cast", 120, cast},
            {"map", 4 * function_count(), map_function},
            {"halves", function_count(), map_every_half},
            {"program", 30, map_program},
            {"integers", 6 * (TL_WHERE + 1), map_integers},
            {"gather", 20, gather}};
}

} // namespace tl::selftest
