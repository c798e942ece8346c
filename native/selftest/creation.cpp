// Random numbers, sequences and concatenations.
#include <algorithm>

#include "selftest/trial.h"

namespace tl::selftest {
namespace {

int any_dtype(Trial &t) { return static_cast<int>(t.between(0, TL_FLOAT64)); }

void draw(Trial &t) {
    const int distribution = t.number % (TL_BERNOULLI + 1);
    const int dtype = distribution == TL_PERMUTATION ? TL_INT64
                      : distribution <= TL_NORMAL ? t.pick({TL_FLOAT16, TL_BFLOAT16, TL_FLOAT32, TL_FLOAT64})
                                                  : any_dtype(t);
    const int64_t count = t.size(5000);
    const uint64_t span = t.pick<uint64_t>({0, 6, 3u << 30, UINT32_MAX, uint64_t{3} << 62, UINT64_MAX});
    const bool has_chances = distribution == TL_BERNOULLI && t.one_in(2);
    const tl_draw_plan plan{
        distribution, dtype, count, 0.25, 3, 0, span, has_chances ? t.float_dtype() : TL_UINT64};
    tl_stream stream{{uint64_t(t.between(0, 1 << 30)), 5}, {77, 9}, t.one_in(2), 0x9E3779B9};
    const tl_address operands[] = {t.output(dtype, count), address_of(&stream),
                                   has_chances ? t.buffer(count * size_of(plan.source_dtype)) : 0};
    for (int64_t i = 0; has_chances && i < count; i++)
        write_value(plan.source_dtype, operands[2], i, i % 3 / 2.0);
    t.succeeds(tl_draw(&plan, operands));

    std::vector<double> values;
    for (int64_t i = 0; i < count; i++)
        values.push_back(dtype == TL_INT64 ? at<int64_t>(operands[0])[i] : read_value(dtype, operands[0], i));
    for (int64_t i = 0; has_chances && i < count; i++)
        t.expect(i % 3 == 1 || values[i] == i % 3 / 2, "chances of 0 and 1 are certain");
    std::sort(values.begin(), values.end());
    if (distribution == TL_UNIFORM) t.expect(values[0] >= 0.25 && values.back() < 3, "the range is kept");
    for (int64_t i = 0; distribution == TL_PERMUTATION && i < count; i++)
        t.expect(values[i] == i, "each number comes once");
}

void sequence(Trial &t) {
    const int dtype = any_dtype(t);
    const int64_t count = t.size(70000), first = t.between(-9, 9), step = t.between(-3, 3);
    const tl_sequence_plan plan{dtype, t.one_in(2), count, first, step, first / 7.0, step / 3.0, 1};
    const tl_address out = t.output(dtype, count);
    t.succeeds(tl_sequence(&plan, &out));
    if (!plan.is_whole) t.expect(read_value(dtype, out, count - 1) == 1, "the final element is as given");
    else if (dtype == TL_INT64)
        t.expect(at<int64_t>(out)[count - 1] == first + (count - 1) * step, "it counts");
}

void join(Trial &t) {
    const int dtype = any_dtype(t);
    const int64_t size = size_of(dtype), rows = t.size(50), width = t.size(200),
                  parts = t.between(1, TL_MAX_OPERANDS - 1);
    const int64_t shape[] = {rows, width}, strides[] = {parts * width * size, size, width * size, size};
    const tl_loop loop{2, 2, shape, strides, {dtype, dtype}};
    tl_join_plan plan{parts, {}, {}};
    tl_address operands[TL_MAX_OPERANDS] = {t.output(dtype, rows * parts * width)};
    for (int64_t i = 0; i < parts; i++) {
        plan.loops[i] = &loop, plan.offsets[i] = i * width * size;
        operands[i + 1] = t.input(dtype, rows * width, Values::kWhole);
    }
    t.succeeds(tl_join(&plan, operands));
    for (int64_t i = 0; i < parts; i++)
        t.expect(read_value(dtype, operands[0], i * width) == read_value(dtype, operands[i + 1], 0),
                 "each part is in its place");
}

} // namespace

std::vector<Group> creation_groups() {
    return {{"draw", 80, draw}, {"sequence", 40, sequence}, {"join", 20, join}};
}

} // namespace tl::selftest
