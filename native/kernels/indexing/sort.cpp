// sort and topk.
#include "kernels/indexing/ordering.h"

namespace tl::TL_TARGET {
namespace {

// Up to here, comparing every pair without a branch beats sorting.
constexpr int64_t kFew = 12 * kLanes;

void order_by_counting(int32_t *positions, int64_t count, const int32_t *keys, int64_t length) {
    int32_t ordered[kFew];
    for (int32_t first = 0; first < length; first += kLanes) {
        const Ints own = load_bits<Ints>(keys + first), places = first + lane_numbers();
        const int32_t end = smaller(first + kLanes, length);
        Ints ranks{};
        for (int32_t i = 0; i < first; i++) ranks -= keys[i] <= own;
        for (int32_t i = first; i < end; i++) ranks -= keys[i] + (i < places) < own;
        for (int32_t i = end; i < length; i++) ranks -= keys[i] < own;
        for (int32_t i = first; i < end; i++) ordered[ranks[i - first]] = i;
    }
    __builtin_memcpy(positions, ordered, count * sizeof *positions);
}

// A radix sort over the bits in which keys differ.
void order_by_digits(int32_t *positions, int64_t count, const int32_t *keys, int64_t length) {
    Scratch<uint64_t> storage(2 * length);
    uint64_t *from = storage, *to = from + length, differing = 0;
    for (int64_t i = 0; i < length; i++) from[i] = uint64_t{keys[i] ^ 0x80000000u} << 32 | i;
    for (int64_t i = 0; i < length; i++) differing |= from[i] ^ from[0];
    differing &= ~uint64_t{UINT32_MAX};
    const int bits = length < 2048 ? 8 : 11;
    const uint64_t mask = (1 << bits) - 1;
    while (differing) {
        const int shift = __builtin_ctzll(differing);
        uint32_t starts[1 << 11], total = 0;
        __builtin_memset(starts, 0, sizeof *starts << bits);
        for (int64_t i = 0; i < length; i++) starts[from[i] >> shift & mask]++;
        for (uint64_t digit = 0; digit <= mask; digit++)
            total += starts[digit], starts[digit] = total - starts[digit];
        for (int64_t i = 0; i < length; i++) to[starts[from[i] >> shift & mask]++] = from[i];
        uint64_t *const spare = from;
        from = to, to = spare;
        differing &= ~(mask << shift);
    }
    for (int64_t i = 0; i < count; i++) positions[i] = static_cast<int32_t>(from[i]);
}

void order(int32_t *positions, int64_t count, const int32_t *keys, int64_t length) {
    (length <= kFew ? order_by_counting : order_by_digits)(positions, count, keys, length);
}

// A key that at least `count` keys do not exceed: the one of that rank among the minima of some groups.
int32_t bound_on_first(int64_t count, const int32_t *keys, int64_t length, int64_t groups) {
    Scratch<int32_t> minima(groups), positions(count);
    __builtin_memcpy(minima, keys, groups * sizeof *keys);
    for (int64_t first = groups; first < length; first += groups)
        for (int64_t i = 0, end = smaller(groups, length - first); i < end; i += kLanes) {
            const Ints old = load_bits<Ints>(minima + i), next = load_bits<Ints>(keys + first + i);
            store(minima + i, next < old ? next : old);
        }
    order(positions, count, minima, groups);
    return minima[positions[count - 1]];
}

template <class T>
void sort_row(const tl_sort_plan &plan, T *values, int64_t *positions, const T *row, int32_t *keys,
              int32_t *chosen) {
    const bool descending = plan.descending;
    for_each_vector(plan.length, [=](int64_t i, int64_t lanes) TL_LAMBDA {
        store(keys + i, sort_keys(load_some(row + i, lanes), descending));
    });
    first_in_order(chosen, plan.count, keys, plan.length);
    for (int64_t i = 0; i < plan.count; i++) positions[i] = chosen[i], values[i] = row[chosen[i]];
}

} // namespace

void first_in_order(int32_t *positions, int64_t count, int32_t *keys, int64_t length) {
    if (count == 0) return;
    for (int64_t i = length; i < whole_vectors(length); i++) keys[i] = INT32_MAX;
    const int64_t groups = round_up(2 * count, 4 * kLanes);
    if (length <= kFew || length < 3 * groups) return order(positions, count, keys, length);
    int32_t bound = bound_on_first(count, keys, length, groups);
    Scratch<int32_t> places(length + 1), kept(length + kLanes);
    int64_t found = 0;
    for (int64_t first = 0, ties = 0; first < length; first += kLanes) {
        if (!any(load_bits<Ints>(keys + first) <= bound)) continue;
        for (int64_t i = first; i < first + kLanes; i++) {
            places[found] = i, kept[found] = keys[i];
            found += keys[i] <= bound, ties += keys[i] == bound;
        }
        if (ties >= count) bound--, ties = INT64_MIN; // later ones cannot win
    }
    store(kept + found, Ints{});
    order(positions, count, kept, found);
    for (int64_t i = 0; i < count; i++) positions[i] = places[positions[i]];
}

int sort(const tl_sort_plan *plan, const tl_address *operands) {
    const int64_t length = plan->length, count = plan->count;
    parallel_ranges(count ? plan->rows : 0, 2 * length + 32 * count, [&](int64_t begin, int64_t end) {
        Scratch<int32_t> keys(whole_vectors(length)), chosen(count);
        with_float_type(plan->dtype, [&](auto *type) {
            for (int64_t row = begin; row < end; row++)
                sort_row(*plan, as(type, operands[0]) + row * count, at<int64_t>(operands[1]) + row * count,
                         as(type, operands[2]) + row * length, keys, chosen);
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
