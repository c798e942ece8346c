// Evenly spaced numbers.
#include "kernels/elementwise/blocks.h"

namespace tl::TL_TARGET {

int sequence(const tl_sequence_plan *plan, const tl_address *operands) {
    const tl_sequence_plan p = *plan;
    const auto whole = [p](uint64_t *to, int64_t first, int64_t count) {
        const uint64_t step = p.whole_step;
        uint64_t value = first * step + p.whole_first;
        for (int64_t i = 0; i < count; i++, value += step) to[i] = value;
    };
    const auto real = [p](double *to, int64_t first, int count) {
        const double base = static_cast<double>(first);
        for (int i = 0; i < count; i++) to[i] = (base + i) * p.step + p.first;
        if (first + count == p.count) to[count - 1] = p.last;
    };
    parallel_ranges(p.count, 1, [&](int64_t begin, int64_t end) {
        if (p.is_whole) write_blocks<uint64_t>(p.dtype, operands[0], TL_INT64, begin, end, whole);
        else write_blocks<double>(p.dtype, operands[0], TL_FLOAT64, begin, end, real);
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
