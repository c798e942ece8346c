// Reads all channels of an image at points between its pixels.
#pragma once

#include "kernels/rows/lanes.h"

namespace tl::TL_TARGET {

template <class Real> struct Tap {
    int64_t offset;
    Real weight;
};

// A point reads each of its rows at each of its columns.
template <class Real> struct Footprint {
    const Tap<Real> *rows, *columns;
    int64_t row_count, column_count;
};

TL_INLINE float widen_one(Half value) { return kWidensCheaply ? load_some(&value, 1)[0] : widen(value); }
template <class T> TL_INLINE T widen_one(T value) { return value; }

// The sum of the weighted pixels, or the largest. Without FMA, a vector's lane rounds as a scalar does.
template <bool TakesMaximum, class Value, class Real, class Fetch>
TL_INLINE Value weigh(const Footprint<Real> &point, const Fetch &fetch) {
    Value total{};
    if (TakesMaximum && point.row_count && point.column_count) total -= kInfinity;
    for (int64_t i = 0; i < point.row_count; i++) {
        const Tap<Real> row = point.rows[i];
        const auto see = [&](int64_t j) TL_LAMBDA {
            const Value term =
                fetch(row.offset + point.columns[j].offset) * (row.weight * point.columns[j].weight);
            if constexpr (TakesMaximum) total = ((term > total) | (term != term)) ? term : total;
            else total += term;
        };
        if (point.column_count == 2) see(0), see(1);
        else
            for (int64_t j = 0; j < point.column_count; j++) see(j);
    }
    return total;
}

// Up to kLanes points, which are neighbours in each channel of `out`.
template <bool TakesMaximum, class T, class Real>
static void sample_points(T *out, int64_t out_stride, const tl_images &images, const T *image,
                          const Footprint<Real> *points, int64_t count) {
    const int64_t channels = images.channels;
    if constexpr (sizeof(Real) == sizeof(float)) {
        if (images.channel_stride == 1 && channels >= kLanes) {
            for (int64_t next = 0; next < channels; next += kLanes) {
                const int64_t first = smaller(next, channels - kLanes);
                const auto fetch = [=](int64_t offset) TL_LAMBDA { return load(image + first + offset); };
                Floats values[kLanes];
                for (int64_t i = 0; i < count; i++) values[i] = weigh<TakesMaximum, Floats>(points[i], fetch);
                write_lanes(out + first * out_stride, out_stride, kLanes, values, smaller(count, kLanes));
            }
            return;
        }
    }
    for (int64_t channel = 0; channel < channels;
         channel++, image += images.channel_stride, out += out_stride) {
        const auto fetch = [=](int64_t offset) TL_LAMBDA { return widen_one(image[offset]); };
        Real values[kLanes] = {};
        for (int64_t i = 0; i < count; i++) values[i] = weigh<TakesMaximum, Real>(points[i], fetch);
        if constexpr (sizeof(Real) == sizeof(float)) store_some(out, load(values), count);
        else __builtin_memcpy(out, values, count * sizeof(T));
    }
}

// Calls body with a null pointer to the images' elements, and a zero of their coordinates' type.
template <class Body> TL_INLINE void with_image_types(const tl_images &images, const Body &body) {
    if (images.dtype == TL_FLOAT64) body(static_cast<double *>(nullptr), 0.0);
    else with_float_type(images.dtype, [&](auto *type) { body(type, 0.0f); });
}

} // namespace tl::TL_TARGET
