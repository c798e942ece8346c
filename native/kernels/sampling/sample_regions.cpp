// roi_align.
#include "kernels/sampling/footprints.h"

namespace tl::TL_TARGET {
namespace {

// A region along one axis.
struct Extent {
    double start, bin_size;
    int64_t samples; // in each bin, or -1 if the region is refused
};

template <class Real> Extent extent_of(const tl_sample_regions_plan &plan, const Real *region, int axis) {
    const Real scale = plan.scale, shift = plan.is_aligned ? 0.5 : 0;
    const Real start = region[2 - axis] * scale - shift, end = region[4 - axis] * scale - shift;
    const Real length = end - start,
               bin_size = (plan.is_aligned || length > 1 ? length : 1) / plan.bins[axis];
    const double samples = plan.samples ? plan.samples : bin_size > 0 ? __builtin_ceil(bin_size) : 0;
    const bool is_fine = length - length == 0 && samples * plan.bins[axis] <= TL_MAX_REGION_SAMPLES;
    return {start, bin_size, is_fine ? static_cast<int64_t>(samples) : -1};
}

// A bin's taps along one axis, two for each sample at most. In a mean, those of one pixel are merged.
template <class Real>
int64_t bin_taps(const tl_sample_regions_plan &plan, Tap<Real> *taps, int axis, const Extent &extent,
                 int64_t bin) {
    const int64_t size = plan.images.sizes[axis], stride = plan.images.strides[axis];
    int64_t count = 0;
    const auto add = [&](int64_t pixel, double weight) {
        if (!plan.takes_maximum) {
            weight /= extent.samples;
            for (int64_t i = larger(count - 2, 0); i < count; i++)
                if (taps[i].offset == pixel * stride) return void(taps[i].weight += weight);
        }
        taps[count++] = {pixel * stride, static_cast<Real>(weight)};
    };
    for (int64_t i = 0; i < extent.samples; i++) {
        const double point = extent.start + (bin + (i + 0.5) / extent.samples) * extent.bin_size;
        const bool is_inside = point >= -1 && point <= size;
        if (!is_inside && !plan.takes_maximum) continue;
        const double inside = point < 0 ? 0 : point > size - 1 ? size - 1 : point;
        const int64_t below = inside;
        add(below, (below + 1 - inside) * is_inside);
        add(smaller(below + 1, size - 1), (inside - below) * is_inside);
    }
    return count;
}

template <class T, class Real>
bool sample_region(const tl_sample_regions_plan &plan, T *out, const T *in, const Real *region) {
    const Extent down = extent_of(plan, region, 0), across = extent_of(plan, region, 1);
    const double owner = region[0];
    if (!(owner >= 0 && owner < plan.images.count) || down.samples < 0 || across.samples < 0) return false;
    const T *const image = in + static_cast<int64_t>(owner) * plan.images.image_stride;
    const int64_t height = plan.bins[0], width = plan.bins[1], bins = height * width;
    Scratch<Tap<Real>> rows(height * 2 * down.samples), columns(width * 2 * across.samples);
    Scratch<int64_t> row_counts(height), column_counts(width);
    for (int64_t y = 0; y < height; y++)
        row_counts[y] = bin_taps(plan, rows + y * 2 * down.samples, 0, down, y);
    for (int64_t x = 0; x < width; x++)
        column_counts[x] = bin_taps(plan, columns + x * 2 * across.samples, 1, across, x);
    for (int64_t first = 0; first < bins; first += kLanes) {
        const int64_t count = smaller(kLanes, bins - first);
        Footprint<Real> points[kLanes];
        for (int64_t i = 0; i < count; i++) {
            const int64_t y = (first + i) / width, x = (first + i) % width;
            points[i] = {rows + y * 2 * down.samples, columns + x * 2 * across.samples, row_counts[y],
                         column_counts[x]};
        }
        if (plan.takes_maximum) sample_points<true>(out + first, bins, plan.images, image, points, count);
        else sample_points<false>(out + first, bins, plan.images, image, points, count);
    }
    return true;
}

} // namespace

int sample_regions(const tl_sample_regions_plan *plan, const tl_address *operands) {
    const int64_t size = plan->images.channels * plan->bins[0] * plan->bins[1];
    int status = TL_OK;
    parallel_ranges(plan->regions, 16 * size, [&](int64_t begin, int64_t end) {
        with_image_types(plan->images, [&](auto *type, auto real) {
            for (int64_t i = begin; i < end; i++)
                if (!sample_region(*plan, as(type, operands[0]) + i * size, as(type, operands[1]),
                                   as(&real, operands[2]) + 5 * i))
                    __atomic_store_n(&status, TL_INDEX_OUT_OF_RANGE, __ATOMIC_RELAXED);
        });
    });
    return status;
}

} // namespace tl::TL_TARGET
