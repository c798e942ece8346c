// grid_sample.
#include "kernels/sampling/footprints.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kPointsInTask = 256;

// Keys' cubic convolution kernel, as PyTorch sets it.
template <class Real> TL_INLINE Real cubic_weight(Real distance) {
    const Real x = distance < 0 ? -distance : distance, a = -0.75;
    return x < 1 ? (x - 1) * ((a + 2) * x * x - x - 1) : a * (x - 1) * (x - 2) * (x - 2);
}

template <class Real> TL_INLINE Real bounded(const tl_sample_grid_plan &plan, Real position, Real size) {
    if (plan.padding == TL_ZEROS) return position;
    if (plan.padding == TL_REFLECTION) {
        const Real low = plan.aligns_corners ? 0 : -0.5, span = plan.aligns_corners ? size - 1 : size;
        const Real period = span > 0 ? 2 * span : 1;
        Real phase = __builtin_fabs(position - low);
        if (phase >= period) phase = __builtin_fmod(phase, period);
        position = low + (phase > span ? 2 * span - phase : phase);
    }
    return position < 0 ? 0 : position > size - 1 ? size - 1 : position;
}

// The taps along one axis that lie within the image. A NaN gets one, which makes the point NaN.
template <class Real>
TL_INLINE int64_t axis_taps(const tl_sample_grid_plan &plan, Tap<Real> *taps, int axis, Real coordinate) {
    const int64_t length = plan.images.sizes[axis], stride = plan.images.strides[axis];
    const Real size = length;
    Real position =
        plan.aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    int64_t count = 0;
    const auto add = [&](Real source, Real weight) TL_LAMBDA {
        if (source >= 0 && source < size) taps[count++] = {smaller(source, length - 1) * stride, weight};
    };
    if (plan.filter != TL_CUBIC) position = bounded(plan, position, size);
    const Real below = __builtin_floor(position);
    if (plan.filter == TL_LINEAR) add(below, below + 1 - position), add(below + 1, position - below);
    else if (plan.filter == TL_NEAREST) add(__builtin_rint(position), 1);
    else
        for (int i = -1; i < 3; i++) add(bounded(plan, below + i, size), cubic_weight(position - below - i));
    return count;
}

// `taps` has room for `most_rows` rows, and then the columns.
template <class Real>
TL_INLINE Footprint<Real> footprint(const tl_sample_grid_plan &plan, Tap<Real> *taps, int64_t most_rows,
                                    const Real *point) {
    const int last = plan.images.rank - 1;
    Tap<Real> *const columns = taps + most_rows;
    for (int i = 0; i <= last; i++)
        if (point[i] != point[i]) return *taps = {0, point[i]}, Footprint<Real>{taps, taps, 1, 1};
    int64_t rows = 1;
    if (last == 0) *taps = {0, 1};
    else rows = axis_taps(plan, taps, 0, point[last]);
    for (int axis = 1; axis < last; axis++) {
        const int64_t count = axis_taps(plan, columns, axis, point[last - axis]);
        for (int64_t i = rows * count - 1; i >= 0; i--) {
            const Tap<Real> row = taps[i / count], next = columns[i % count];
            taps[i] = {row.offset + next.offset, row.weight * next.weight};
        }
        rows *= count;
    }
    return {taps, columns, rows, axis_taps(plan, columns, last, point[0])};
}

// The two taps along one axis, with a point in each lane.
struct LinearTaps {
    Ints offsets[2], is_inside[2];
    Floats weights[2];

    TL_LAMBDA LinearTaps(const tl_sample_grid_plan &plan, int axis, Floats coordinates) {
        const float size = plan.images.sizes[axis];
        Floats position =
            plan.aligns_corners ? (coordinates + 1) / 2 * (size - 1) : ((coordinates + 1) * size - 1) / 2;
        if (plan.padding == TL_BORDER) position = clamp(position, Floats{}, splat(size - 1));
        const Floats below = floor(position);
        weights[0] = below + 1 - position, weights[1] = position - below;
        for (int i = 0; i < 2; i++) {
            const Floats source = below + static_cast<float>(i);
            is_inside[i] = (source >= 0) & (source < size);
            offsets[i] = __builtin_convertvector(is_inside[i] ? source : Floats{}, Ints) *
                         static_cast<int32_t>(plan.images.strides[axis]);
        }
    }
};

TL_INLINE Floats gather_lanes(const float *from, const int32_t *offsets) {
    Floats values{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; lane++) values[lane] = from[offsets[lane]];
    return values;
}

TL_INLINE Floats gather_lanes(const Half *from, const int32_t *offsets) {
    typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
    Halves values{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; lane++) values[lane] = from[offsets[lane]].bits;
    return load(reinterpret_cast<const Half *>(&values));
}

// Bilinear samples of planes go a point to a lane, with no branch. Positions are exact, and offsets fit 32
// bits.
bool suits_lanes(const tl_sample_grid_plan &plan) {
    const tl_images &images = plan.images;
    if (images.rank != 2 || plan.filter != TL_LINEAR || plan.padding == TL_REFLECTION) return false;
    if (images.channel_stride == 1 && images.channels >= kLanes) return false;
    const int64_t reach = images.sizes[0] * images.strides[0] + images.sizes[1] * images.strides[1];
    return larger(images.sizes[0], images.sizes[1]) < 1 << 24 && reach < INT32_MAX;
}

template <class T>
void sample_in_lanes(const tl_sample_grid_plan &plan, T *out, const T *image, const float *grid,
                     int64_t count) {
    constexpr int64_t kBlocks = kPointsInTask / kLanes;
    int32_t offsets[kBlocks][4][kLanes];
    Floats weights[kBlocks][4], starts[kBlocks];
    Ints masks[kBlocks][4];
    float xs[kPointsInTask] = {}, ys[kPointsInTask] = {};
    for (int64_t i = 0; i < count; i++) xs[i] = grid[2 * i], ys[i] = grid[2 * i + 1];
    for (int64_t block = 0; block * kLanes < count; block++) {
        const Floats x = load(xs + block * kLanes), y = load(ys + block * kLanes);
        const LinearTaps rows(plan, 0, y), columns(plan, 1, x);
        starts[block] = ((x != x) | (y != y)) ? splat(kNaN) : Floats{};
        for (int tap = 0; tap < 4; tap++) {
            store(offsets[block][tap], rows.offsets[tap / 2] + columns.offsets[tap % 2]);
            weights[block][tap] = rows.weights[tap / 2] * columns.weights[tap % 2];
            masks[block][tap] = rows.is_inside[tap / 2] & columns.is_inside[tap % 2];
        }
    }
    for (int64_t channel = 0; channel < plan.images.channels;
         channel++, image += plan.images.channel_stride, out += plan.points)
        for (int64_t block = 0; block * kLanes < count; block++) {
            Floats total = starts[block];
#pragma GCC unroll 4
            for (int tap = 0; tap < 4; tap++)
                total += bit_cast<Floats>(
                    masks[block][tap] &
                    bit_cast<Ints>(gather_lanes(image, offsets[block][tap]) * weights[block][tap]));
            store_some(out + block * kLanes, total, count - block * kLanes);
        }
}

template <class T, class Real>
void sample(const tl_sample_grid_plan &plan, T *out, const T *in, const Real *grid) {
    const tl_images &images = plan.images;
    if constexpr (sizeof(Real) == sizeof(float)) {
        const int64_t tasks = divide_up(plan.points, kPointsInTask);
        if (suits_lanes(plan))
            return parallel_ranges(
                images.count * tasks, 8 * kPointsInTask * images.channels, [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; task++) {
                        const int64_t image = task / tasks, first = task % tasks * kPointsInTask;
                        sample_in_lanes(plan, out + image * images.channels * plan.points + first,
                                        in + image * images.image_stride,
                                        grid + 2 * (image * plan.points + first),
                                        smaller(kPointsInTask, plan.points - first));
                    }
                });
    }
    int64_t most_rows = 1;
    for (int axis = 1; axis < images.rank; axis++) most_rows *= plan.filter;
    const int64_t blocks = divide_up(plan.points, kLanes), room = most_rows + plan.filter;
    parallel_ranges(
        images.count * blocks, kLanes * room * (16 + images.channels), [&](int64_t begin, int64_t end) {
            Scratch<Tap<Real>> taps(kLanes * room);
            for (int64_t task = begin; task < end; task++) {
                const int64_t image = task / blocks, first = task % blocks * kLanes,
                              count = smaller(kLanes, plan.points - first);
                Footprint<Real> points[kLanes];
                for (int64_t i = 0; i < count; i++)
                    points[i] = footprint(plan, taps + i * room, most_rows,
                                          grid + (image * plan.points + first + i) * images.rank);
                sample_points<false>(out + image * images.channels * plan.points + first, plan.points, images,
                                     in + image * images.image_stride, points, count);
            }
        });
}

} // namespace

int sample_grid(const tl_sample_grid_plan *plan, const tl_address *operands) {
    with_image_types(plan->images, [&](auto *type, auto real) {
        sample(*plan, as(type, operands[0]), as(type, operands[1]), as(&real, operands[2]));
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
