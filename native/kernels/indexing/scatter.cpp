// Writing a table at positions. All that meets in one element does so in one task, in the order given.
#include "kernels/indexing/lookup.h"
#include "kernels/indexing/ordering.h"

namespace tl::TL_TARGET {
namespace {

// The loop's last two axes. The operands are the table, the positions and the items.
struct Plane {
    int64_t count, width, along[3], across[3];

    explicit Plane(const tl_loop &loop) : count(loop.shape[loop.rank - 2]), width(loop.shape[loop.rank - 1]) {
        for (int i = 0; i < 3; i++)
            along[i] = loop.strides[(i + 1) * loop.rank - 2],
            across[i] = loop.strides[(i + 1) * loop.rank - 1];
    }

    bool has_slices(int64_t size) const { return across[1] == 0 && across[0] == size && across[2] == size; }
};

// Negative if any of these positions is below `lowest` or above `highest`.
TL_INLINE int64_t margin_of(tl_address first, int64_t step, int64_t count, uint64_t lowest,
                            uint64_t highest) {
    uint64_t margin = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t position = *at<uint64_t>(first + i * step);
        margin |= (position - lowest) | (highest - position);
    }
    return margin;
}

bool are_in_range(const tl_lookup &lookup, tl_address first) {
    const tl_loop &loop = lookup.loop;
    const Plane plane(loop);
    const bool goes_across = plane.across[1] != 0;
    const int64_t runs = goes_across ? plane.count : 1, count = goes_across ? plane.width : plane.count;
    const int64_t step = goes_across ? plane.across[1] : plane.along[1],
                  lowest = lookup.wraps ? -lookup.length : 0;
    bool is_out = false;
    parallel_ranges(loop_size(loop, loop.rank - 2), runs * count, [&](int64_t begin, int64_t end) {
        int64_t margin = 0;
        for (int64_t outer = begin, offsets[3]; outer < end; outer++) {
            loop_offsets(loop, loop.rank - 2, outer, offsets);
            for (int64_t run = 0; run < runs; run++) {
                const tl_address start = first + offsets[1] + run * plane.along[1];
                margin |= step == 8 ? margin_of(start, 8, count, lowest, lookup.length - 1) // in vectors
                                    : margin_of(start, step, count, lowest, lookup.length - 1);
            }
        }
        if (margin < 0) __atomic_store_n(&is_out, true, __ATOMIC_RELAXED);
    });
    return !is_out;
}

// Tells whether all positions were in range.
template <class T, class Update>
__attribute__((noinline)) bool scatter_run(const tl_lookup &lookup, const tl_address (&starts)[3],
                                           const int64_t (&steps)[3], int64_t count, Update update) {
    const Positions positions(lookup);
    const tl_address table = starts[0], places = starts[1], items = starts[2];
    const auto run = [=](int64_t stride, int64_t table_step, int64_t place_step,
                         int64_t item_step) TL_LAMBDA {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) {
            const uint64_t position = positions.read(places + i * place_step);
            if (__builtin_expect(position >= positions.length, 0)) return false;
            update(at<T>(table + i * table_step + position * stride), at<T>(items + i * item_step));
        }
        return true;
    };
    if (lookup.stride == sizeof(T) && steps[0] == 0 && steps[1] == 8 && steps[2] == sizeof(T))
        return run(sizeof(T), 0, 8, sizeof(T));
    return run(lookup.stride, steps[0], steps[1], steps[2]);
}

// Calls update(element, item) for each item.
template <class T, class Update>
bool scatter_elements(const tl_lookup &lookup, const tl_address *operands, bool assigns,
                      const Update &update) {
    const tl_loop &loop = lookup.loop;
    const Plane plane(loop);
    const bool copies_slices = assigns && plane.has_slices(sizeof(T));
    const int64_t piece = copies_slices ? 1024 : 64, pieces = divide_up(plane.width, piece);
    const int64_t cost = plane.count * smaller(plane.width, piece) * (copies_slices ? 1 : 4);
    bool all_fit = true;
    parallel_ranges(loop_size(loop, loop.rank - 2) * pieces, cost, [&](int64_t begin, int64_t end) {
        bool fit = true;
        for (int64_t task = begin, offsets[3]; task < end; task++) {
            loop_offsets(loop, loop.rank - 2, task / pieces, offsets);
            const int64_t first = task % pieces * piece, width = smaller(piece, plane.width - first);
            tl_address starts[3];
            for (int i = 0; i < 3; i++) starts[i] = operands[i] + offsets[i] + first * plane.across[i];
            if (width == 1) {
                fit &= scatter_run<T>(lookup, starts, plane.along, plane.count, update);
            } else if (copies_slices) {
                fit &= scatter_run<T>(lookup, starts, plane.along, plane.count, [=](T *to, const T *from) {
                    __builtin_memcpy(to, from, width * sizeof(T));
                });
            } else {
                for (int64_t row = 0; row < plane.count; row++) {
                    fit &= scatter_run<T>(lookup, starts, plane.across, width, update);
                    for (int i = 0; i < 3; i++) starts[i] += plane.along[i];
                }
            }
        }
        if (!fit) __atomic_store_n(&all_fit, false, __ATOMIC_RELAXED);
    });
    return all_fit;
}

// Up to this length, a float32 for each element of the indexed dimension is cheaper than sorting.
constexpr int64_t kLongestSpread = 1 << 20;

// Keeps the totals of just the halves that are hit in float32, so that each is rounded once.
template <class Combine>
void reduce_halves(const tl_scatter_plan &plan, const tl_address *operands, const Combine &combine) {
    const tl_lookup &lookup = plan.lookup;
    const Plane plane(lookup.loop);
    const int64_t count = plane.count, stride = lookup.stride;
    parallel_ranges(
        loop_size(lookup.loop, lookup.loop.rank - 2), 16 * count, [&](int64_t begin, int64_t end) {
            const Positions positions(lookup);
            Scratch<float> spread(lookup.length), wide(count);
            Scratch<int32_t> places(count);
            Scratch<Half> halves(count);
            for (int64_t outer = begin, offsets[3]; outer < end; outer++) {
                loop_offsets(lookup.loop, lookup.loop.rank - 2, outer, offsets);
                const tl_address table = operands[0] + offsets[0];
                for (int64_t i = 0; i < count; i++) {
                    const uint64_t position = positions.read(operands[1] + offsets[1] + i * plane.along[1]);
                    places[i] = position < positions.length ? position : 0;
                    halves[i] = *at<Half>(table + places[i] * stride);
                }
                convert<float, Half>(wide, halves, count);
                for (int64_t i = 0; i < count; i++) spread[places[i]] = wide[i];
                read_floats(wide, TL_FLOAT16, operands[2] + offsets[2], plane.along[2], count);
                for (int64_t i = 0; i < count; i++)
                    spread[places[i]] = combine(spread[places[i]], plan.factor * wide[i]);
                for (int64_t i = 0; i < count; i++) wide[i] = spread[places[i]];
                convert<Half, float>(halves, wide, count);
                for (int64_t i = 0; i < count; i++) *at<Half>(table + places[i] * stride) = halves[i];
            }
        });
}

// Sorts the slices by position, so that each total stays in a register and is rounded once.
template <class T, class Combine>
void reduce_slices(const tl_scatter_plan &plan, const tl_address *operands, const Combine &combine) {
    const tl_lookup &lookup = plan.lookup;
    const Plane plane(lookup.loop);
    const Positions positions(lookup);
    const int64_t count = plane.count, planes = loop_size(lookup.loop, lookup.loop.rank - 2);
    Scratch<int32_t> keys(whole_vectors(count)), order(count);
    for (int64_t outer = 0, sorted = -1, offsets[3]; outer < planes; outer++) {
        loop_offsets(lookup.loop, lookup.loop.rank - 2, outer, offsets);
        if (offsets[1] != sorted) {
            for (int64_t i = 0; i < count; i++) {
                const uint64_t position = positions.read(operands[1] + offsets[1] + i * plane.along[1]);
                keys[i] = position < positions.length ? position : 0;
            }
            first_in_order(order, count, keys, count);
            sorted = offsets[1];
        }
        parallel_ranges(count, 16 + plane.width, [&](int64_t begin, int64_t end) {
            const float factor = plan.factor;
            const int64_t item_stride = plane.along[2], width = plane.width;
            const tl_address items = operands[2] + offsets[2];
            const int32_t *const slices = order;
            while (begin > 0 && begin < end && keys[order[begin]] == keys[order[begin - 1]]) begin++;
            for (int64_t first = begin, last; first < end; first = last) {
                const int32_t position = keys[order[first]];
                for (last = first + 1; last < count && keys[order[last]] == position;) last++;
                T *const row = at<T>(operands[0] + offsets[0] + position * lookup.stride);
                const auto term = [=](int64_t i, int64_t j, int64_t lanes) TL_LAMBDA {
                    return factor * load_some(at<T>(items + slices[i] * item_stride) + j, lanes);
                };
                constexpr int kVectors = 4;
                int64_t j = 0;
                for (; j + kVectors * kLanes <= width; j += kVectors * kLanes) {
                    Floats totals[kVectors];
                    for (int v = 0; v < kVectors; v++) totals[v] = load(row + j + v * kLanes);
                    for (int64_t i = first; i < last; i++)
                        for (int v = 0; v < kVectors; v++)
                            totals[v] = combine(totals[v], term(i, j + v * kLanes, kLanes));
                    for (int v = 0; v < kVectors; v++) store(row + j + v * kLanes, totals[v]);
                }
                for (; j < width; j += kLanes) {
                    Floats total = load_some(row + j, width - j);
                    for (int64_t i = first; i < last; i++) total = combine(total, term(i, j, width - j));
                    store_some(row + j, total, width - j);
                }
            }
        });
    }
}

// Integer sums and products wrap around, so they take `Integer` as unsigned.
template <class Integer, class Combine>
void reduce_into(const tl_scatter_plan &plan, const tl_address *operands, const Combine &combine) {
    const tl_lookup &lookup = plan.lookup;
    const Plane plane(lookup.loop);
    const auto update = [=](auto *to, const auto *item) TL_LAMBDA { *to = combine(*to, *item); };
    switch (lookup.loop.dtypes[0]) {
    case TL_FLOAT16:
        if (plane.width == 1 && lookup.length <= kLongestSpread)
            return reduce_halves(plan, operands, combine);
        return reduce_slices<Half>(plan, operands, combine);
    case TL_FLOAT64: return void(scatter_elements<double>(lookup, operands, false, update));
    case TL_INT64: return void(scatter_elements<Integer>(lookup, operands, false, update));
    }
    if (plane.has_slices(4) && plane.width >= 16 && larger(plane.count, lookup.length) < INT32_MAX)
        return reduce_slices<float>(plan, operands, combine);
    scatter_elements<float>(lookup, operands, false,
                            [=, factor = plan.factor](float *to, const float *item)
                                TL_LAMBDA { *to = combine(*to, factor * *item); });
}

} // namespace

int scatter(const tl_scatter_plan *plan, const tl_address *operands) {
    const tl_lookup &lookup = plan->lookup;
    if (loop_size(lookup.loop, lookup.loop.rank) == 0) return TL_OK;
    const bool checks_first = !plan->is_expendable || plan->reduction != TL_ASSIGN;
    if (lookup.length == 0 || (checks_first && !are_in_range(lookup, operands[1])))
        return TL_INDEX_OUT_OF_RANGE;
    bool fit = true;
    switch (plan->reduction) {
    case TL_SUM:
        reduce_into<uint64_t>(*plan, operands, [](auto a, auto b) TL_LAMBDA { return a + b; });
        break;
    case TL_PRODUCT:
        reduce_into<uint64_t>(*plan, operands, [](auto a, auto b) TL_LAMBDA { return a * b; });
        break;
    case TL_MIN:
        reduce_into<int64_t>(*plan, operands,
                             [](auto a, auto b) TL_LAMBDA { return ((b < a) | (b != b)) ? b : a; });
        break;
    case TL_MAX:
        reduce_into<int64_t>(*plan, operands,
                             [](auto a, auto b) TL_LAMBDA { return ((b > a) | (b != b)) ? b : a; });
        break;
    default:
        with_bits_type(lookup.loop.dtypes[0], [&](auto *type) {
            using Bits = decltype(element_of(type));
            fit = scatter_elements<Bits>(lookup, operands, true,
                                         [](Bits *to, const Bits *item) TL_LAMBDA { *to = *item; });
        });
    }
    return fit ? TL_OK : TL_INDEX_OUT_OF_RANGE;
}

} // namespace tl::TL_TARGET
