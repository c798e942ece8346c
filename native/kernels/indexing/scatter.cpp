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

bool are_in_range(const tl_lookup &lookup, tl_address first) {
    const tl_loop &loop = lookup.loop;
    const Plane plane(loop);
    const Positions positions(lookup);
    const int64_t width = plane.across[1] ? plane.width : 1;
    bool is_out = false;
    parallel_ranges(loop_size(loop, loop.rank - 2), plane.count * width, [&](int64_t begin, int64_t end) {
        uint64_t highest = 0;
        for (int64_t outer = begin, offsets[3]; outer < end; outer++) {
            loop_offsets(loop, loop.rank - 2, outer, offsets);
            const auto see = [&](int64_t offset) TL_LAMBDA {
                const uint64_t position = positions.read(first + offsets[1] + offset);
                if (__builtin_expect(position >= positions.length, 0)) highest = position;
            };
            if (width == 1)
                for (int64_t i = 0; i < plane.count; i++) see(i * plane.along[1]);
            else
                for (int64_t i = 0; i < plane.count; i++)
                    for (int64_t j = 0; j < width; j++) see(i * plane.along[1] + j * plane.across[1]);
        }
        if (highest >= positions.length) __atomic_store_n(&is_out, true, __ATOMIC_RELAXED);
    });
    return !is_out;
}

// Calls update(element, item) for each item.
template <class T, class Update>
void scatter_elements(const tl_lookup &lookup, const tl_address *operands, bool assigns,
                      const Update &update) {
    const tl_loop &loop = lookup.loop;
    const Plane whole(loop);
    const bool copies_slices = assigns && whole.has_slices(sizeof(T));
    const int64_t piece = copies_slices ? 1024 : 64, pieces = divide_up(whole.width, piece);
    const int64_t cost = whole.count * smaller(whole.width, piece) * (copies_slices ? 1 : 4);
    parallel_ranges(loop_size(loop, loop.rank - 2) * pieces, cost, [&](int64_t begin, int64_t end) {
        const Plane plane = whole;
        const Positions positions(lookup);
        const int64_t stride = lookup.stride;
        for (int64_t task = begin, offsets[3]; task < end; task++) {
            loop_offsets(loop, loop.rank - 2, task / pieces, offsets);
            const int64_t first = task % pieces * piece, width = smaller(piece, plane.width - first);
            const auto start = [&](int i) { return operands[i] + offsets[i] + first * plane.across[i]; };
            const tl_address table = start(0), places = start(1), items = start(2);
            const auto each_row = [&](int64_t columns, const auto &write) TL_LAMBDA {
                for (int64_t i = 0; i < plane.count; i++)
                    for (int64_t j = 0; j < columns; j++) {
                        const uint64_t position =
                            positions.read(places + i * plane.along[1] + j * plane.across[1]);
                        if (position >= positions.length) continue;
                        write(at<T>(table + position * stride + j * plane.across[0]),
                              at<T>(items + i * plane.along[2] + j * plane.across[2]));
                    }
            };
            if (width == 1) each_row(1, update);
            else if (!copies_slices) each_row(width, update);
            else each_row(1, [=](T *to, const T *from) { __builtin_memcpy(to, from, width * sizeof(T)); });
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
    case TL_FLOAT16: return reduce_slices<Half>(plan, operands, combine);
    case TL_FLOAT64: return scatter_elements<double>(lookup, operands, false, update);
    case TL_INT64: return scatter_elements<Integer>(lookup, operands, false, update);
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
    if (lookup.length == 0 || !are_in_range(lookup, operands[1])) return TL_INDEX_OUT_OF_RANGE;
    switch (plan->reduction) {
    case TL_SUM:
        reduce_into<uint64_t>(*plan, operands, [](auto a, auto b) TL_LAMBDA { return a + b; });
        break;
    case TL_PRODUCT:
        reduce_into<uint64_t>(*plan, operands, [](auto a, auto b) TL_LAMBDA { return a * b; });
        break;
    case TL_MIN:
        reduce_into<int64_t>(*plan, operands,
                             [](auto a, auto b) TL_LAMBDA { return (b < a) | (b != b) ? b : a; });
        break;
    case TL_MAX:
        reduce_into<int64_t>(*plan, operands,
                             [](auto a, auto b) TL_LAMBDA { return (b > a) | (b != b) ? b : a; });
        break;
    default:
        with_bits_type(lookup.loop.dtypes[0], [&](auto *type) {
            using Bits = decltype(element_of(type));
            scatter_elements<Bits>(lookup, operands, true,
                                   [](Bits *to, const Bits *item) TL_LAMBDA { *to = *item; });
        });
    }
    return TL_OK;
}

} // namespace tl::TL_TARGET
