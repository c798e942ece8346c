// embedding_bag: a bag's totals stay in registers while its rows go by, and are rounded once.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kPrefetchedBytes = 512; // of each row, after which the CPU sees the pattern

struct Bag {
    const int64_t *rows;
    int64_t size;
};

template <int Vectors, class T, class Combine>
TL_INLINE void reduce_columns(T *out, const T *table, int64_t width, int64_t lanes, Bag bag, float start,
                              float divisor, const Combine &combine) {
    Floats totals[Vectors];
    for (int v = 0; v < Vectors; v++) totals[v] = splat(start);
    for (int64_t i = 0; i < bag.size; i++)
        for (int v = 0; v < Vectors; v++)
            totals[v] = combine(totals[v], load_some(table + bag.rows[i] * width + v * kLanes, lanes), i);
    for (int v = 0; v < Vectors; v++) store_some(out + v * kLanes, totals[v] / divisor, lanes);
}

template <class T, class Combine>
void reduce_bag(T *out, const T *table, int64_t width, Bag bag, float start, float divisor,
                const Combine &combine) {
    int64_t j = 0;
    for (; j + 8 * kLanes <= width; j += 8 * kLanes)
        reduce_columns<8>(out + j, table + j, width, kLanes, bag, start, divisor, combine);
    for (; j + 2 * kLanes <= width; j += 2 * kLanes)
        reduce_columns<2>(out + j, table + j, width, kLanes, bag, start, divisor, combine);
    for (; j < width; j += kLanes)
        reduce_columns<1>(out + j, table + j, width, smaller(kLanes, width - j), bag, start, divisor,
                          combine);
}

} // namespace

int reduce_bags(const tl_reduce_bags_plan *plan, const tl_address *operands) {
    const int64_t count = plan->count, width = plan->width, usual = count / larger(plan->bags, 1);
    const int64_t *const positions = at<int64_t>(operands[2]), *const offsets = at<int64_t>(operands[3]);
    const int64_t row_bytes = width * size_of(plan->dtype);
    const float *const given = at<float>(operands[4]);
    const auto edge = [=](int64_t bag) {
        return !offsets ? bag * usual : bag < plan->offset_count ? offsets[bag] : count;
    };
    if (edge(0) != 0 || edge(plan->bags) != count) return TL_INDEX_OUT_OF_RANGE;
    int status = TL_OK;
    const auto refuse = [&] { __atomic_store_n(&status, TL_INDEX_OUT_OF_RANGE, __ATOMIC_RELAXED); };
    parallel_ranges(plan->bags, (usual + 1) * (width + 8), [&](int64_t begin, int64_t end) {
        for (int64_t bag = begin; bag < end; bag++) {
            const int64_t first = edge(bag), last = edge(bag + 1);
            if (first < 0 || last < first || last > count) return refuse();
            Scratch<int64_t> rows(last - first + 1);
            Scratch<float> factors(last - first + 1);
            int64_t size = 0;
            for (int64_t i = first; i < last; i++) {
                const int64_t row = __atomic_load_n(positions + i, __ATOMIC_RELAXED);
                if (row < 0 || row >= plan->rows) return refuse();
                for (int64_t byte = 0; byte < smaller(row_bytes, kPrefetchedBytes); byte += 64)
                    __builtin_prefetch(at<char>(operands[1] + row * row_bytes + byte));
                rows[size] = row, factors[size] = given ? given[i] : 1;
                size += row != plan->skipped;
            }
            with_float_type(plan->dtype, [&](auto *type) {
                auto *const out = as(type, operands[0]) + bag * width, *const table = as(type, operands[1]);
                const Bag kept{rows, size};
                const float divisor = plan->takes_mean && size ? size : 1;
                if (plan->takes_maximum && size)
                    reduce_bag(out, table, width, kept, -kInfinity, 1,
                               [](Floats a, Floats b, int64_t) TL_LAMBDA { return maximum(a, b); });
                else if (const float *const by = factors; given)
                    reduce_bag(out, table, width, kept, 0, divisor,
                               [=](Floats a, Floats b, int64_t i) TL_LAMBDA { return a + by[i] * b; });
                else
                    reduce_bag(out, table, width, kept, 0, divisor,
                               [](Floats a, Floats b, int64_t) TL_LAMBDA { return a + b; });
            });
        }
    });
    return status;
}

} // namespace tl::TL_TARGET
