// searchsorted: bisection without branches, of several values at a time, whose loads overlap.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kTogether = 8;

template <class T, class Precedes>
void search_by(const tl_search_plan &plan, const tl_address *operands, const Precedes &precedes) {
    const int64_t length = plan.length, count = plan.count, groups = divide_up(count, kTogether);
    parallel_ranges(plan.rows * groups, 64 * kTogether, [=](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; task++) {
            const int64_t row = task / groups, first = task % groups * kTogether;
            const int64_t lanes = smaller(kTogether, count - first), start = row * count + first;
            const T *const sequence = at<T>(operands[1]) + row * length;
            T values[kTogether];
            int64_t places[kTogether] = {};
            for (int i = 0; i < kTogether; i++) values[i] = at<T>(operands[2])[start + smaller(i, lanes - 1)];
            for (int64_t left = length; left > 0;) {
                const int64_t half = larger(1, left / 2);
#pragma GCC unroll 8
                for (int i = 0; i < kTogether; i++)
                    places[i] += half & -int64_t{precedes(sequence[places[i] + half - 1], values[i])};
                left -= half;
            }
            for (int i = 0; i < lanes; i++) at<int64_t>(operands[0])[start + i] = places[i];
        }
    });
}

template <class T> void search_as(const tl_search_plan &plan, const tl_address *operands) {
    if (plan.goes_after_equals)
        search_by<T>(plan, operands,
                     [](T item, T value) -> bool { return (item <= value) | (value != value); });
    else
        search_by<T>(plan, operands,
                     [](T item, T value) -> bool { return !(item >= value) & (item == item); });
}

} // namespace

int search(const tl_search_plan *plan, const tl_address *operands) {
    (plan->dtype == TL_FLOAT32   ? search_as<float>
     : plan->dtype == TL_FLOAT64 ? search_as<double>
                                 : search_as<int64_t>)(*plan, operands);
    return TL_OK;
}

} // namespace tl::TL_TARGET
