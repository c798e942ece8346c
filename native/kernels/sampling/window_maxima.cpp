// Max pooling that also tells where each maximum is.
#include "kernels/common.h"

namespace tl::TL_TARGET {

int window_maxima(const tl_window_maxima_plan *shared, const tl_address *operands) {
    const int64_t area = shared->sizes[0] * shared->sizes[1] * shared->sizes[2];
    const int64_t results = shared->counts[0] * shared->counts[1] * shared->counts[2];
    parallel_ranges(shared->planes, 8 * (area + results), [&](int64_t begin, int64_t end) {
        const tl_window_maxima_plan plan = *shared;
        const int64_t size = size_of(plan.dtype), height = plan.sizes[1], width = plan.sizes[2];
        const tl_span *const deep = plan.spans, *const down = deep + plan.counts[0],
                             *const across = down + plan.counts[1];
        Scratch<float> storage(area + results);
        float *const plane = storage, *const maxima = plane + area;
        for (int64_t number = begin; number < end; number++) {
            read_floats(plane, plan.dtype, operands[2] + number * area * size, area);
            int64_t *const places = at<int64_t>(operands[1]) + number * results, done = 0;
            for (const tl_span *z = deep; z < down; z++)
                for (const tl_span *y = down; y < across; y++)
                    for (const tl_span *x = across; x < across + plan.counts[2]; x++) {
                        float best = -kInfinity;
                        int64_t place = (z->first * height + y->first) * width + x->first;
                        for (int64_t i = z->first; i < z->end; i += plan.steps[0])
                            for (int64_t j = y->first; j < y->end; j += plan.steps[1]) {
                                const int64_t line = (i * height + j) * width;
                                for (int64_t k = line + x->first; k < line + x->end; k += plan.steps[2]) {
                                    const float value = plane[k];
                                    place += (k - place) & -int64_t{value > best};
                                    best = value > best ? value : best;
                                    if (__builtin_expect(value != value, 0)) best = value, place = k;
                                }
                            }
                        maxima[done] = best, places[done++] = place;
                    }
            write_floats(plan.dtype, operands[0] + number * results * size, maxima, results);
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
