// Quantized layers. Every target must give the same bits, and a sample of them is checked by definition.
#include <cmath>

#include "selftest/window.h"

namespace tl::selftest {
namespace {

int byte_dtype(Trial &trial) { return trial.pick({TL_UINT8, TL_INT8}); }
int32_t lowest_of(int dtype) { return dtype == TL_INT8 ? -128 : 0; }

tl_levels random_levels(Trial &trial, int dtype) {
    const auto level = [&](int low, int high) {
        return static_cast<int32_t>(lowest_of(dtype) + trial.between(low, high));
    };
    const bool is_bounded = trial.one_in(3);
    return {dtype, level(0, 255), level(0, is_bounded ? 100 : 0), level(is_bounded ? 150 : 255, 255),
            trial.between(1, 64) / 16.f};
}

double level_of(float x, const tl_levels &levels) {
    return std::fmin(std::fmax(std::nearbyint(x) + levels.zero, levels.low), levels.high);
}

void put(int dtype, tl_address buffer, int64_t index, int64_t value) {
    if (dtype == TL_FLOAT32) at<float>(buffer)[index] = value;
    else if (dtype == TL_INT32) at<int32_t>(buffer)[index] = static_cast<int32_t>(value);
    else at<uint8_t>(buffer)[index] = static_cast<uint8_t>(value);
}

tl_address holding(Trial &trial, int dtype, int64_t value) {
    const tl_address place = trial.buffer(size_of(dtype));
    put(dtype, place, 0, value);
    return place;
}

// Calls visit(input pixel, tap) for the taps of an output pixel that fall on the input.
template <class Visit> void for_each_tap(const tl_window &window, int64_t output, const Visit &visit) {
    for (int64_t tap = 0; tap < volume(window.kernel); tap++) {
        int64_t pixel = 0, pitch = 1, position = output, rest = tap;
        bool is_inside = true;
        for (int d = 2; d >= 0;
             pitch *= window.input[d], position /= window.output[d], rest /= window.kernel[d], d--) {
            const int64_t x = position % window.output[d] * window.stride[d] - window.pad_before[d] +
                              rest % window.kernel[d] * window.dilation[d];
            is_inside &= x >= 0 && x < window.input[d];
            pixel += x * pitch;
        }
        if (is_inside) visit(pixel + position * pitch, tap);
    }
}

// Small weights with a few large ones make x86 without VNNI add in fours, and take out remainders.
tl_address random_weights(Trial &trial, int dtype, int64_t count) {
    const tl_address weights = trial.input(dtype, count, Values::kBits);
    const int64_t spread = trial.pick({0, 30, 45, 64});
    for (int64_t i = 0; spread && i < count; i++)
        if (!trial.one_in(400))
            put(dtype, weights, i, lowest_of(dtype) + 128 + trial.between(-spread, spread));
    return weights;
}

template <bool IsDepthwise> void quantized_conv(Trial &trial) {
    const int64_t groups = IsDepthwise ? trial.size(150) : trial.pick({1, 1, 1, 2, 3});
    const int64_t width = IsDepthwise ? 1 : trial.size(72),
                  filters = groups * (IsDepthwise ? 1 : trial.size(70));
    const tl_window window = random_window(trial, groups * width);
    const int64_t depth = volume(window.kernel) * width,
                  count = window.images * volume(window.output) * filters;
    const int in_dtype = byte_dtype(trial), weight_dtype = byte_dtype(trial);
    const tl_address weights = random_weights(trial, weight_dtype, filters * depth),
                     zeros = trial.buffer(4 * filters);
    const bool is_symmetric = trial.one_in(2);
    for (int64_t i = 0; i < filters; i++)
        at<int32_t>(zeros)[i] = lowest_of(weight_dtype) + (is_symmetric ? 128 : trial.between(0, 255));

    const tl_pack_quantized_plan packing{filters, groups, depth, weight_dtype, IsDepthwise};
    int64_t size = 0;
    tl_address to_pack[] = {0, address_of(&size), weights, zeros};
    trial.succeeds(tl_pack_quantized(&packing, to_pack));
    const int64_t bound = size;
    to_pack[0] = trial.buffer(bound);
    trial.succeeds(tl_pack_quantized(&packing, to_pack));
    trial.expect(size <= bound, "the packed size is within its bound");

    const tl_levels in = random_levels(trial, in_dtype), out = random_levels(trial, byte_dtype(trial));
    const tl_address image =
        trial.input(in_dtype, window.images * volume(window.input) * window.channels, Values::kBits);
    if (trial.one_in(4)) // the levels that would saturate soonest
        for (int64_t i = 0; i < window.images * volume(window.input) * window.channels; i++)
            put(in_dtype, image, i, lowest_of(in_dtype) + 255);
    const int out_dtype = trial.pick<int>({out.dtype, out.dtype, TL_INT32, TL_FLOAT32});
    const int bias_dtype = out_dtype == TL_INT32 || trial.one_in(2) ? TL_INT32 : TL_FLOAT32;
    const bool has_one_scale = trial.one_in(3);
    const tl_address bias = trial.buffer(4 * filters), scales = trial.buffer(has_one_scale ? 4 : 4 * filters);
    for (int64_t i = 0; i < filters; i++) {
        put(bias_dtype, bias, i, trial.between(-90, 90));
        at<float>(scales)[has_one_scale ? 0 : i] = trial.between(1, 20) / 4096.f / std::sqrt(float(depth));
    }
    const tl_quantized_conv_plan plan{window,    filters,    groups,        IsDepthwise, in_dtype,
                                      out_dtype, bias_dtype, has_one_scale, out.low,     out.high};
    const tl_address operands[] = {trial.output(out_dtype, count),
                                   image,
                                   to_pack[0],
                                   bias,
                                   scales,
                                   holding(trial, in_dtype, in.zero),
                                   holding(trial, out.dtype, out.zero)};
    trial.succeeds(tl_quantized_conv(&plan, operands));

    for (int64_t i = count - 1; i >= 0; i -= trial.between(1, count / 8 + 1)) {
        const int64_t filter = i % filters, first = filter / (filters / groups) * width;
        const double added = read_value(bias_dtype, bias, filter);
        double sum = bias_dtype == TL_INT32 ? added : 0;
        for_each_tap(window, i / filters, [&](int64_t pixel, int64_t tap) {
            for (int64_t c = 0; c < width; c++)
                sum += (read_value(in_dtype, image, pixel * window.channels + first + c) - in.zero) *
                       (read_value(weight_dtype, weights, filter * depth + tap * width + c) -
                        at<int32_t>(zeros)[filter]);
        });
        const float scaled = float(sum) * at<float>(scales)[has_one_scale ? 0 : filter] +
                             float(bias_dtype == TL_INT32 ? 0 : added);
        const double wanted = out_dtype == TL_INT32     ? sum
                              : out_dtype == TL_FLOAT32 ? scaled
                                                        : level_of(scaled, out);
        trial.expect(read_value(out_dtype, operands[0], i) == wanted, "an output is as defined");
    }
}

void quantized_pool(Trial &trial) {
    const tl_window window = random_window(trial, trial.size(150));
    const int pooling = trial.pick({TL_POOL_MAX, TL_POOL_MEAN, TL_POOL_MEAN_WITH_PADDING});
    const tl_levels in = random_levels(trial, byte_dtype(trial));
    const tl_quantized_pool_plan plan{
        window, pooling, pooling == TL_POOL_MAX ? in : random_levels(trial, byte_dtype(trial)), in};
    const int64_t channels = window.channels, count = window.images * volume(window.output) * channels;
    const tl_address operands[] = {
        trial.output(plan.out.dtype, count),
        trial.input(in.dtype, window.images * volume(window.input) * channels, Values::kBits)};
    trial.succeeds(tl_quantized_pool(&plan, operands));
    const int64_t i = trial.between(0, count - 1);
    double most = lowest_of(in.dtype);
    float sum = 0, taps = 0;
    for_each_tap(window, i / channels, [&](int64_t pixel, int64_t) {
        const double level = read_value(in.dtype, operands[1], pixel * channels + i % channels);
        most = std::fmax(most, level), sum += level - in.zero, taps++;
    });
    const float mean = sum * (in.scale / plan.out.scale) /
                       (pooling == TL_POOL_MEAN ? std::fmax(taps, 1.f) : volume(window.kernel));
    trial.expect(read_value(plan.out.dtype, operands[0], i) ==
                     (pooling == TL_POOL_MAX ? most : level_of(mean, plan.out)),
                 "an output is as defined");
}

// The second operand is one row for each outer position.
void quantized_binary(Trial &trial) {
    const int64_t outer = trial.between(1, 3), rows = trial.between(1, 9), length = trial.size(9000);
    const int64_t shape[] = {outer, rows, length}, plane = rows * length;
    const int64_t strides[] = {plane, length, 1, plane, length, 1, length, 0, 1};
    tl_quantized_binary_plan plan{{3, 3, shape, strides, {}}, trial.pick({TL_ADD, TL_MUL}), {}};
    for (tl_levels &each : plan.levels) each = random_levels(trial, byte_dtype(trial));
    plan.levels[0].scale *= plan.function == TL_MUL ? 64 : 1;
    const auto &[out, a, b] = plan.levels;
    const tl_address operands[] = {trial.output(out.dtype, outer * plane),
                                   trial.input(a.dtype, outer * plane, Values::kBits),
                                   trial.input(b.dtype, outer * length, Values::kBits)};
    trial.succeeds(tl_quantized_binary(&plan, operands));
    const int64_t i = trial.between(0, outer * plane - 1);
    const float x = float(read_value(a.dtype, operands[1], i) - a.zero) * a.scale;
    const float y =
        float(read_value(b.dtype, operands[2], i / plane * length + i % length) - b.zero) * b.scale;
    trial.expect(read_value(out.dtype, operands[0], i) ==
                     level_of((plan.function == TL_MUL ? x * y : x + y) / out.scale, out),
                 "an output is as defined");
}

void quantized_lookup(Trial &trial) {
    const tl_quantized_lookup_plan plan{trial.size(70000), byte_dtype(trial)};
    const tl_address operands[] = {trial.output(TL_UINT8, plan.count),
                                   trial.input(plan.in_dtype, plan.count, Values::kBits),
                                   trial.input(TL_UINT8, 256, Values::kBits)};
    trial.succeeds(tl_quantized_lookup(&plan, operands));
    const int64_t last = plan.count - 1,
                  entry = read_value(plan.in_dtype, operands[1], last) - lowest_of(plan.in_dtype);
    trial.expect(at<uint8_t>(operands[0])[last] == at<uint8_t>(operands[2])[entry],
                 "the last output is its entry");
}

} // namespace

std::vector<Group> quantized_groups() {
    return {{"quantized_conv", 120, quantized_conv<false>},
            {"quantized_depthwise", 120, quantized_conv<true>},
            {"quantized_pool", 120, quantized_pool},
            {"quantized_binary", 100, quantized_binary},
            {"quantized_lookup", 30, quantized_lookup}};
}

} // namespace tl::selftest
