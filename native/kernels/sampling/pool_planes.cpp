// Pooling of contiguous planes: down the window in whole vectors, and then along the row.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kPiece = 512; // of a row of the result

// The taps of one window along one axis that lie between two bounds.
struct Taps {
    int64_t first, count;

    Taps(const tl_window &window, int axis, int64_t index, int64_t low, int64_t high) {
        const int64_t step = window.dilation[axis];
        first = index * window.stride[axis] - window.pad_before[axis], count = window.kernel[axis];
        for (; count > 0 && first < low; count--) first += step;
        while (count > 0 && first + (count - 1) * step >= high) count--;
    }
};

// What an axis gives to the divisor of a mean.
TL_INLINE float counted(const tl_pool_plan &plan, int axis, int64_t index) {
    const tl_window &window = plan.window;
    const bool with_padding = plan.pooling == TL_POOL_MEAN_WITH_PADDING;
    return Taps(window, axis, index, -window.pad_before[axis] * with_padding,
                window.input[axis] + window.pad_after[axis] * with_padding)
        .count;
}

template <class Merge>
TL_INLINE void merge_taps(float *__restrict totals, const float *line, int64_t taps, int64_t gap,
                          int64_t stride, int64_t count, const Merge &merge) {
    if (taps == 1)
        for (int64_t i = 0; i < count; i++) totals[i] = line[i * stride];
    else
        for (int64_t i = 0; i < count; i++) totals[i] = merge(line[i * stride], line[i * stride + gap]);
    for (int64_t tap = 2; tap < taps; tap++)
        for (int64_t i = 0; i < count; i++) totals[i] = merge(totals[i], line[i * stride + tap * gap]);
}

template <class T, class Merge>
void pool_by(const tl_pool_plan &plan, tl_address out, const T *in, float identity, const Merge &merge) {
    const tl_window &window = plan.window;
    const int64_t width = window.input[2], outputs = window.output[2], pieces = divide_up(outputs, kPiece);
    const int64_t stride = window.stride[2], reach = (window.kernel[2] - 1) * window.dilation[2] + 1;
    const int64_t rows = window.images * window.channels * window.output[0] * window.output[1];
    const int64_t cost = outputs / pieces * (window.kernel[0] * window.kernel[1] * stride + window.kernel[2]);
    const bool divides = plan.pooling == TL_POOL_MEAN || plan.pooling == TL_POOL_MEAN_WITH_PADDING;
    parallel_ranges(rows * pieces, 64 + cost, [&](int64_t begin, int64_t end) {
        Scratch<float> storage(kPiece * stride + reach + kLanes);
        float *const line = storage, totals[kPiece];
        for (int64_t task = begin; task < end; task++) {
            const int64_t row = task / pieces, left = task % pieces * kPiece,
                          count = smaller(kPiece, outputs - left);
            const int64_t y = row % window.output[1], z = row / window.output[1] % window.output[0];
            const int64_t plane = row / window.output[1] / window.output[0];
            const Taps deep(window, 0, z, 0, window.input[0]), down(window, 1, y, 0, window.input[1]);
            const int64_t origin = left * stride - window.pad_before[2], span = (count - 1) * stride + reach;
            const int64_t first = larger(origin, 0), inside = smaller(origin + span, width) - first;
            const bool is_empty = inside <= 0 || deep.count * down.count == 0;
            const int64_t before = is_empty ? span : first - origin,
                          after = is_empty ? span : before + inside;
            fill(line, identity, whole_vectors(before));
            fill(line + after, identity, whole_vectors(span - after));
            for (int64_t i = 0; i < deep.count && !is_empty; i++)
                for (int64_t j = 0; j < down.count; j++) {
                    const int64_t layer = plane * window.input[0] + deep.first + i * window.dilation[0];
                    const T *const from =
                        in + (layer * window.input[1] + down.first + j * window.dilation[1]) * width + first;
                    float *const to = line + before;
                    if (i + j == 0) convert(to, from, inside);
                    else
                        for_each_vector(inside, [=](int64_t k, int64_t lanes) TL_LAMBDA {
                            store_some(to + k, merge(load(to + k), load_some(from + k, lanes)), lanes);
                        });
                }
            const int64_t taps = window.kernel[2], gap = window.dilation[2];
            if (stride == 1) merge_taps(totals, line, taps, gap, 1, count, merge); // in vectors
            else if (stride == 2 && gap == 1) merge_taps(totals, line, taps, 1, 2, count, merge);
            else merge_taps(totals, line, taps, gap, stride, count, merge);
            if (divides) {
                const float area = counted(plan, 0, z) * counted(plan, 1, y), whole = area * window.kernel[2];
                int64_t low = 0, high = count;
                for (; low < high && origin + low * stride < 0; low++)
                    totals[low] /= area * counted(plan, 2, left + low);
                for (; low < high && origin + (high - 1) * stride + reach > width; high--)
                    totals[high - 1] /= area * counted(plan, 2, left + high - 1);
                for (int64_t i = low; i < high; i++) totals[i] /= whole;
            }
            write_floats(plan.out_dtype, out + (row * outputs + left) * size_of(plan.out_dtype), totals,
                         count);
        }
    });
}

} // namespace

int pool_planes(const tl_pool_planes_plan *plan, const tl_address *operands) {
    with_float_type(plan->in_dtype, [&](auto *type) {
        const auto *in = as(type, operands[1]);
        if (plan->pooling != TL_POOL_MAX)
            return pool_by(*plan, operands[0], in, 0, [](auto a, auto b) TL_LAMBDA { return a + b; });
        pool_by(*plan, operands[0], in, -kInfinity,
                [](auto a, auto b) TL_LAMBDA { return ((b > a) | (b != b)) ? b : a; });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
