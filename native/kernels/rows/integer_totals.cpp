// Sums and extremes of integers, which are exact in any order.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kColumns = 256;

// Any byte but 0 is true.
TL_INLINE uint8_t number(uint8_t flag) { return flag != 0; }
TL_INLINE int64_t number(int64_t value) { return value; }

// A run of a row is first merged as `Partial`, so that flags fill whole vectors.
template <class T, class Partial, class Merge>
void reduce_by(const tl_reduce_integers_plan &plan, const tl_address *operands, const Merge &merge) {
    const int64_t length = plan.length, inner = plan.inner, blocks = divide_up(inner, kColumns);
    constexpr int64_t kRun = sizeof(T) == 1 ? 1 << 15 : 1 << 30;
    const bool adds = plan.reduction == TL_SUM;
    parallel_ranges(plan.outer * blocks, 8 + length * smaller(inner, kColumns) * sizeof(T) / 8,
                    [=](int64_t begin, int64_t end) {
                        for (int64_t task = begin; task < end; task++) {
                            const int64_t outer = blocks == 1 ? task : task / blocks,
                                          first = (task - outer * blocks) * kColumns;
                            const T *const in = at<T>(operands[1]) + outer * length * inner + first;
                            int64_t *__restrict const out = at<int64_t>(operands[0]) + outer * inner + first;
                            if (inner == 1) {
                                int64_t total = adds ? 0 : number(*in);
                                for (int64_t i = 0; i < length; i += kRun) {
                                    Partial partial = adds ? 0 : number(*in);
                                    for (int64_t j = i, last = smaller(i + kRun, length); j < last; j++)
                                        partial = merge(partial, Partial{number(in[j])});
                                    total = merge(total, int64_t{partial});
                                }
                                *out = total;
                                continue;
                            }
                            const int64_t width = smaller(kColumns, inner - first);
                            for (int64_t i = 0; i < width; i++) out[i] = number(in[i]);
                            for (int64_t row = 1; row < length; row++)
                                for (int64_t i = 0; i < width; i++)
                                    out[i] = merge(out[i], int64_t{number(in[row * inner + i])});
                        }
                    });
}

template <class T, class Partial>
void reduce_as(const tl_reduce_integers_plan &plan, const tl_address *operands) {
    if (plan.reduction == TL_SUM) // wraps around
        reduce_by<T, Partial>(plan, operands, [](auto a, auto b) {
            return static_cast<decltype(a)>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
        });
    else if (plan.reduction == TL_MIN)
        reduce_by<T, T>(plan, operands, [](auto a, auto b) { return a < b ? a : b; });
    else reduce_by<T, T>(plan, operands, [](auto a, auto b) { return a > b ? a : b; });
}

} // namespace

int reduce_integers(const tl_reduce_integers_plan *plan, const tl_address *operands) {
    (plan->in_dtype == TL_INT64 ? reduce_as<int64_t, int64_t> : reduce_as<uint8_t, uint16_t>)(*plan,
                                                                                              operands);
    return TL_OK;
}

} // namespace tl::TL_TARGET
