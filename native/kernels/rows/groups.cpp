// Group normalization. A group is too long to be widened into L1, so each pass reads the input itself.
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

template <class T, class Term> TL_INLINE float mean_of(const T *x, int64_t count, const Term &term) {
    const int64_t whole = count / kLanes * kLanes, rest = count - whole;
    const float tail = sum_lanes(first_lanes(term(load_some(x + whole, rest)), rest, 0));
    return (sum_of(whole, [=](int64_t i) TL_LAMBDA { return term(load(x + i)); }) + tail) / count;
}

template <class Out, class In>
void normalize_group(const tl_normalize_groups_plan &plan, Out *out, const In *in, const float *weights,
                     const float *biases) {
    const int64_t positions = plan.positions, count = plan.channels * positions;
    const float mean = mean_of(in, count, [](Floats x) TL_LAMBDA { return x; });
    const float variance = mean_of(in, count, [=](Floats x) TL_LAMBDA { return (x - mean) * (x - mean); });
    const float factor = 1 / __builtin_sqrtf(variance + plan.epsilon);
    for (int64_t channel = 0; channel < plan.channels; channel++, in += positions, out += positions) {
        const Floats gain = splat(weights ? factor * weights[channel] : factor),
                     bias = splat(biases ? biases[channel] : -0.0f);
        for_each_vector(positions, [=](int64_t i, int64_t lanes) TL_LAMBDA {
            store_some(out + i, fma(load_some(in + i, lanes) - mean, gain, bias), lanes);
        });
    }
}

// ---- Channels last. Positions go in bands, which stay in the cache while their moments are taken.

constexpr int64_t kBand = 64;

// Of each channel: the mean, and the sum of squared distances from it.
template <class In>
void measure_band(float *means, float *squares, const In *in, int64_t rows, int64_t width) {
    const auto add = [=](float *totals, const auto &term) TL_LAMBDA {
        fill(totals, 0, whole_vectors(width));
        for (int64_t row = 0; row < rows; row++)
            for_each_vector(width, [=](int64_t i, int64_t lanes) TL_LAMBDA {
                store(totals + i, load(totals + i) + term(load_some(in + row * width + i, lanes), i));
            });
    };
    add(means, [](Floats x, int64_t) TL_LAMBDA { return x; });
    for (int64_t i = 0; i < width; i += kLanes) store(means + i, load(means + i) / static_cast<float>(rows));
    add(squares,
        [=](Floats x, int64_t i) TL_LAMBDA { return (x - load(means + i)) * (x - load(means + i)); });
}

// Gives each channel of an image its group's mean, and the factor that makes the group's variance 1.
void merge_bands(const tl_normalize_groups_plan &plan, float *means, float *factors, const float *moments) {
    const int64_t width = plan.groups * plan.channels, room = whole_vectors(width);
    Scratch<double> storage(2 * width);
    double *const centres = storage, *const spreads = centres + width;
    const auto average = [&](double *totals, const auto &term) TL_LAMBDA {
        for (int64_t i = 0; i < width; i++) totals[i] = 0;
        const float *band = moments;
        for (int64_t top = 0; top < plan.positions; top += kBand, band += 2 * room)
            for (int64_t i = 0; i < width; i++)
                totals[i] += term(band, i, smaller(kBand, plan.positions - top));
        for (double *group = totals; group < totals + width; group += plan.channels) {
            double total = 0;
            for (int64_t i = 0; i < plan.channels; i++) total += group[i];
            for (int64_t i = 0; i < plan.channels; i++) group[i] = total / (plan.channels * plan.positions);
        }
    };
    average(centres, [](const float *band, int64_t i, double rows) TL_LAMBDA { return rows * band[i]; });
    average(spreads, [=](const float *band, int64_t i, double rows) TL_LAMBDA {
        return band[room + i] + rows * (band[i] - centres[i]) * (band[i] - centres[i]);
    });
    for (int64_t i = 0; i < room; i++) {
        means[i] = i < width ? static_cast<float>(centres[i]) : 0;
        factors[i] = i < width ? static_cast<float>(1 / __builtin_sqrt(spreads[i] + plan.epsilon)) : 0;
    }
}

template <class Out, class In>
void normalize_channels_last(const tl_normalize_groups_plan &plan, Out *out, const In *in,
                             const float *weights, const float *biases) {
    const int64_t width = plan.groups * plan.channels, room = whole_vectors(width);
    const int64_t positions = plan.positions, bands = divide_up(positions, kBand);
    const auto each_band = [&](const auto &body) {
        parallel_ranges(
            plan.images * bands, 2 * smaller(kBand, positions) * room, [&](int64_t begin, int64_t end) {
                for (int64_t band = begin; band < end; band++) {
                    const int64_t image = band / bands, top = band % bands * kBand;
                    body(band, image, (image * positions + top) * width, smaller(kBand, positions - top));
                }
            });
    };
    Scratch<float> storage(plan.images * (bands + 1) * 2 * room);
    float *const terms = storage, *const moments = terms + plan.images * 2 * room;
    each_band([=](int64_t band, int64_t, int64_t first, int64_t rows) {
        measure_band(moments + band * 2 * room, moments + (band * 2 + 1) * room, in + first, rows, width);
    });
    parallel_ranges(plan.images, 8 * (bands + 4) * width, [&](int64_t begin, int64_t end) {
        for (int64_t image = begin; image < end; image++) {
            float *const means = terms + image * 2 * room, *const gains = means + room;
            merge_bands(plan, means, gains, moments + image * bands * 2 * room);
            for (int64_t i = 0; weights && i < width; i++) gains[i] *= weights[i];
        }
    });
    each_band([=](int64_t, int64_t image, int64_t first, int64_t rows) {
        const float *const means = terms + image * 2 * room, *const gains = means + room;
        for (int64_t row = first; row < first + rows * width; row += width)
            for_each_vector(width, [=](int64_t i, int64_t lanes) TL_LAMBDA {
                const Floats centred = load_some(in + row + i, lanes) - load(means + i);
                const Floats bias = biases ? load_some(biases + i, lanes) : splat(-0.0f);
                store_some(out + row + i, fma(centred, load(gains + i), bias), lanes);
            });
    });
}

} // namespace

int normalize_groups(const tl_normalize_groups_plan *plan, const tl_address *operands) {
    const int64_t size = plan->channels * plan->positions;
    if (size == 0 || plan->images == 0) return TL_OK;
    if (plan->channels_last) {
        with_float_type(plan->out_dtype, [&](auto *out) {
            with_float_type(plan->in_dtype, [&](auto *in) {
                normalize_channels_last(*plan, as(out, operands[0]), as(in, operands[1]),
                                        at<float>(operands[2]), at<float>(operands[3]));
            });
        });
        return TL_OK;
    }
    parallel_ranges(plan->images * plan->groups, 3 * size, [&](int64_t begin, int64_t end) {
        with_float_type(plan->out_dtype, [&](auto *out) {
            with_float_type(plan->in_dtype, [&](auto *in) {
                for (int64_t group = begin; group < end; group++) {
                    const auto own = [&](tl_address all) {
                        return all ? at<float>(all) + group % plan->groups * plan->channels : nullptr;
                    };
                    normalize_group(*plan, as(out, operands[0]) + group * size,
                                    as(in, operands[1]) + group * size, own(operands[2]), own(operands[3]));
                }
            });
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
