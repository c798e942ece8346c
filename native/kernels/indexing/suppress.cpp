// Non-maximum suppression: each candidate, best first, meets the boxes kept so far a vector at a time.
#include "kernels/indexing/ordering.h"

namespace tl::TL_TARGET {
namespace {

typedef double Doubles __attribute__((vector_size(sizeof(Floats))));

template <class V> struct Box {
    V low[2], high[2], area;
};

template <class T> TL_INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> TL_INLINE T greater(T a, T b) { return a > b ? a : b; }

template <class V, class T> TL_INLINE Box<V> read_box(const T *numbers, int format) {
    Box<V> box;
    for (int axis = 0; axis < 2; axis++) {
        T a = numbers[axis], b = numbers[2 + axis];
        if (format == TL_CENTRE_AND_SIZE) a = numbers[axis] - b / 2, b = numbers[axis] + b / 2;
        const bool swaps = format != TL_ORDERED_CORNERS && b < a;
        box.low[axis] = (swaps ? b : a) - V{}, box.high[axis] = (swaps ? a : b) - V{};
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
}

// Two boxes without area give NaN, which suppresses nothing.
template <class V> TL_INLINE bool overlaps(const Box<V> &a, const Box<V> &b, V most) {
    const auto side = [&](int axis) TL_LAMBDA {
        return greater(lesser(a.high[axis], b.high[axis]) - greater(a.low[axis], b.low[axis]), V{});
    };
    const V shared = side(0) * side(1);
    return any(bit_cast<Ints>(shared / (a.area + b.area - shared) > most));
}

template <class V, class T>
int64_t choose(const tl_suppress_plan &plan, int32_t *chosen, const T *boxes, const int32_t *candidates,
               int64_t count) {
    constexpr int lanes = sizeof(V) / sizeof(T);
    const V most = static_cast<T>(plan.most_overlap) - V{};
    Scratch<Box<V>> kept(divide_up(smaller(count, plan.limit), lanes));
    int64_t found = 0;
    for (int64_t i = 0; i < count && found < plan.limit; i++) {
        const Box<V> box = read_box<V>(boxes + int64_t{4} * candidates[i], plan.format);
        bool is_suppressed = false;
        for (int64_t j = 0; j * lanes < found && !is_suppressed; j++)
            is_suppressed = overlaps(kept[j], box, most);
        if (is_suppressed) continue;
        // The spare lanes repeat the vector's first box.
        Box<V> &last = kept[found / lanes];
        const int lane = found % lanes;
        if (lane == 0) last = box;
        for (int axis = 0; axis < 2; axis++)
            last.low[axis][lane] = box.low[axis][0], last.high[axis][lane] = box.high[axis][0];
        last.area[lane] = box.area[0];
        chosen[found++] = candidates[i];
    }
    return found;
}

// The boxes whose scores pass, best first.
int64_t rank_candidates(const tl_suppress_plan &plan, int32_t *candidates, const float *scores) {
    Scratch<int32_t> keys(plan.boxes + kLanes), places(plan.boxes + 1);
    const Ints passes_anyway = Ints{} - !plan.has_least_score;
    const float least = plan.least_score;
    int64_t count = 0;
    for_each_vector(plan.boxes, [&](int64_t first, int64_t lanes) TL_LAMBDA {
        const Floats x = load_some(scores + first, lanes);
        const Ints passes = (x > least) | passes_anyway;
        if (!any(passes)) return;
        const Ints key = sort_keys(x, true);
        for (int lane = 0; lane < lanes; lane++)
            keys[count] = key[lane], places[count] = first + lane, count -= passes[lane];
    });
    first_in_order(candidates, count, keys, count);
    for (int64_t i = 0; i < count; i++) candidates[i] = places[candidates[i]];
    return count;
}

} // namespace

int suppress(const tl_suppress_plan *plan, const tl_address *operands) {
    const int64_t groups = plan->limit ? plan->images * plan->classes : 0, boxes = plan->boxes;
    Scratch<int32_t> chosen(groups * plan->limit), counts(groups);
    parallel_ranges(groups, boxes, [&](int64_t begin, int64_t end) {
        Scratch<int32_t> candidates(boxes);
        for (int64_t group = begin; group < end; group++) {
            const int64_t count = rank_candidates(*plan, candidates, at<float>(operands[3]) + group * boxes);
            const int64_t first = group / plan->classes * boxes * 4;
            int32_t *const to = chosen + group * plan->limit;
            counts[group] =
                plan->dtype == TL_FLOAT64
                    ? choose<Doubles>(*plan, to, at<double>(operands[2]) + first, candidates, count)
                    : choose<Floats>(*plan, to, at<float>(operands[2]) + first, candidates, count);
        }
    });
    int64_t *row = at<int64_t>(operands[0]);
    for (int64_t group = 0; group < groups; group++)
        for (int64_t i = 0; i < counts[group]; i++, row += 3)
            row[0] = group / plan->classes, row[1] = group % plan->classes,
            row[2] = chosen[group * plan->limit + i];
    *at<int64_t>(operands[1]) = (row - at<int64_t>(operands[0])) / 3;
    return TL_OK;
}

} // namespace tl::TL_TARGET
