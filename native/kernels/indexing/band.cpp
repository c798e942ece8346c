// tril and triu.
#include "kernels/common.h"

namespace tl::TL_TARGET {

int band(const tl_band_plan *plan, const tl_address *operands) {
    const int64_t bytes = plan->columns * plan->item_bytes;
    parallel_ranges(bytes ? plan->matrices * plan->rows : 0, 16 + bytes / 4, [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; line++) {
            const auto edge = [&](int64_t diagonal) {
                return larger(0, smaller(line % plan->rows + diagonal, plan->columns)) * plan->item_bytes;
            };
            const int64_t first = edge(plan->lowest), last = larger(first, edge(plan->highest + 1));
            char *const to = at<char>(operands[0] + line * bytes);
            __builtin_memset(to, 0, first);
            __builtin_memcpy(to + first, at<char>(operands[1] + line * bytes + first), last - first);
            __builtin_memset(to + last, 0, bytes - last);
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
