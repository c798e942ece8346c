// Reductions, norms, rotary embedding, quantization, pooling and attention.
#include "selftest/window.h"

namespace tl::selftest {
namespace {

Values real_values(Trial &trial) { return trial.one_in(4) ? Values::kNonFinite : Values::kReal; }

void reduce(Trial &trial) {
    tl_reduce_plan plan{
        trial.number % 6,      trial.float_dtype(), trial.float_dtype(), 0, trial.between(1, 4), 0, 1,
        trial.pick({1.0, 3.0})};
    const bool by_rows = trial.one_in(2);
    plan.take_root = plan.reduction == TL_SUM_SQUARES && trial.one_in(2);
    plan.length = plan.reduction == TL_PRODUCT ? trial.size(60) : trial.size(by_rows ? 30000 : 300) - 1;
    plan.inner = by_rows ? 1 : trial.size(300);
    const Values values = trial.one_in(3) ? Values::kWhole : real_values(trial);
    const bool is_exact = values == Values::kWhole || plan.reduction >= TL_MIN;
    const Tolerance tolerance =
        is_exact ? Tolerance{} : Tolerance{plan.reduction == TL_SUM ? 1e-7 * plan.length : 0, 4e-6};
    const tl_address in = trial.input(plan.in_dtype, plan.outer * plan.length * plan.inner, values);
    trial.succeeds(tl_reduce(&plan, trial.output(plan.out_dtype, plan.outer * plan.inner, tolerance), in));
}

void find_extreme(Trial &trial) {
    const int64_t inner = trial.one_in(2) ? 1 : trial.size(300);
    const tl_reduce_plan plan{trial.pick({TL_MIN, TL_MAX}),
                              trial.one_in(4) ? TL_INT64 : trial.float_dtype(),
                              TL_INT64,
                              0,
                              trial.between(1, 4),
                              trial.size(inner == 1 ? 30000 : 300),
                              inner,
                              1};
    const Values values =
        plan.in_dtype == TL_INT64
            ? Values::kBits
            : trial.pick({Values::kWhole, Values::kReal, Values::kNonFinite, Values::kSpecial});
    const tl_address in = trial.input(plan.in_dtype, plan.outer * plan.length * inner, values);
    trial.succeeds(tl_find_extreme(&plan, trial.output(TL_INT64, plan.outer * inner), in));
}

void min_max(Trial &trial) {
    const int dtype = trial.float_dtype();
    const int64_t count = trial.size(trial.pick({600, 70000})) - 1;
    const tl_address in = trial.input(dtype, count, count < 8 ? Values::kSpecial : real_values(trial));
    const tl_address low = trial.output(dtype, 1), high = trial.output(dtype, 1);
    trial.succeeds(tl_min_max(dtype, count, in, low, high));
    const tl_address bytes = trial.output(TL_UINT8, count), scale = trial.output(TL_FLOAT32, 1);
    trial.succeeds(tl_dynamic_quantize(dtype, count, in, bytes, scale, trial.output(TL_UINT8, 1)));
}

void normalize(Trial &trial) {
    const int in_dtype = trial.float_dtype();
    const int64_t outer = trial.between(1, 2), middle = trial.between(1, 2), inner = trial.between(1, 9);
    const int64_t length = trial.one_in(20) ? 0 : trial.size(2500), gap = trial.pick({0, 0, 3});
    const int64_t pitch = (length + gap) * size_of(in_dtype);
    const tl_rows_plan plan{trial.number % 4,
                            in_dtype,
                            trial.float_dtype(),
                            trial.float_dtype(),
                            trial.float_dtype(),
                            outer * middle * inner,
                            length,
                            1e-2f,
                            {middle, inner},
                            {inner * pitch, outer * inner * pitch, pitch}};
    const tl_address in = trial.input(in_dtype, plan.rows * (length + gap) - gap, real_values(trial));
    const tl_address weight =
        trial.one_in(3) ? 0 : trial.input(plan.weight_dtype, plan.length, Values::kReal);
    const tl_address bias = trial.one_in(3) ? 0 : trial.input(plan.bias_dtype, plan.length, Values::kReal);
    const Tolerance tolerance{plan.function == TL_SOFTMAX ? 0 : 4e-6, 2e-6};
    trial.succeeds(tl_normalize_rows(&plan, trial.output(plan.out_dtype, plan.rows * plan.length, tolerance),
                                     in, weight, bias));
}

void rotary(Trial &trial) {
    const int dtype = trial.float_dtype(), angles = trial.float_dtype();
    const int64_t rotated = 2 * trial.size(64), length = rotated + trial.pick({0, 0, 5});
    const int64_t shape[] = {trial.between(1, 3), trial.size(60)}, rows = shape[0] * shape[1];
    const int64_t row = length * size_of(dtype), angle_row = rotated * size_of(angles);
    const int64_t strides[] = {row * shape[1], row, row, row * shape[0], 0, angle_row, 0, angle_row};
    const tl_rotary_plan plan{
        {2, 4, shape, strides, {dtype, dtype, angles, angles}}, length, rotated, trial.one_in(2)};
    const tl_address x = trial.input(dtype, rows * length, real_values(trial));
    const tl_address cos = trial.input(angles, shape[1] * rotated, Values::kReal),
                     sin = trial.input(angles, shape[1] * rotated, Values::kReal);
    trial.succeeds(tl_rotary(&plan, trial.output(dtype, rows * length, {1e-6}), x, cos, sin));
}

void pool(Trial &trial) {
    const tl_window window = random_window(trial, trial.size(80));
    const int from = trial.float_dtype(), to = trial.float_dtype();
    const tl_address in = trial.input(from, window.images * volume(window.input) * window.channels,
                                      trial.pick({Values::kSpecial, Values::kNonFinite}));
    const tl_address out = trial.output(to, window.images * volume(window.output) * window.channels);
    trial.succeeds(tl_pool(&window, trial.number % 4, from, to, out, in));
}

// Heads come before positions or after them.
tl_heads heads_layout(Trial &trial, int dtype, int64_t heads, int64_t positions, int64_t features) {
    const int64_t row = features * size_of(dtype), batch = heads * positions * row;
    return trial.one_in(2) ? tl_heads{dtype, batch, positions * row, row}
                           : tl_heads{dtype, batch, row, heads * row};
}

template <bool UsesShorts> void attention(Trial &trial) {
    tl_attention_plan plan{};
    plan.uses_shorts = UsesShorts;
    const bool has_many_keys = trial.one_in(4);
    plan.batches = trial.between(1, 2), plan.key_heads = trial.between(1, 2);
    plan.heads = plan.key_heads * trial.pick({1, 3});
    plan.queries = trial.size(has_many_keys ? 14 : 70);
    plan.keys = has_many_keys ? trial.between(250, 560) : trial.size(70) - 1;
    plan.depth = trial.size(70), plan.value_depth = trial.size(70);
    plan.scale = 0.25f, plan.masked_row_value = trial.pick({0.0f, kNaN});
    plan.causal = trial.one_in(2),
    plan.causal_offset = trial.pick<int64_t>({0, -2, plan.keys - plan.queries});
    const auto operand = [&](tl_heads &layout, int dtype, int64_t heads, int64_t positions, int64_t features,
                             Values values) {
        layout = heads_layout(trial, dtype, heads, positions, features);
        return trial.input(dtype, plan.batches * heads * positions * features, values);
    };
    const tl_address query =
        operand(plan.query, trial.float_dtype(), plan.heads, plan.queries, plan.depth, Values::kReal);
    const tl_address key =
        operand(plan.key, trial.float_dtype(), plan.key_heads, plan.keys, plan.depth, Values::kReal);
    const tl_address value =
        operand(plan.value, trial.float_dtype(), plan.key_heads, plan.keys, plan.value_depth, Values::kReal);
    const tl_address mask = trial.one_in(2)
                                ? 0
                                : operand(plan.mask, trial.pick({TL_BOOL, TL_FLOAT16, TL_FLOAT32}), 1,
                                          plan.queries, plan.keys, Values::kNonFinite);
    plan.mask.head_stride = 0;
    plan.out = heads_layout(trial, trial.float_dtype(), plan.heads, plan.queries, plan.value_depth);
    const tl_address out =
        trial.output(plan.out.dtype, plan.batches * plan.heads * plan.queries * plan.value_depth,
                     {UsesShorts ? 1e-3 : 1e-5});
    trial.succeeds(tl_attention(&plan, out, query, key, value, mask));
}

} // namespace

std::vector<Group> row_groups() {
    return {{"reduce", 120, reduce},
            {"find_extreme", 60, find_extreme},
            {"min_max", 80, min_max},
            {"normalize", 100, normalize},
            {"rotary", 20, rotary},
            {"pool", 40, pool},
            {"attention", 50, attention<false>},
            {"short_attention", 24, attention<true>}};
}

} // namespace tl::selftest
