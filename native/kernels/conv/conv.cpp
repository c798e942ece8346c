// Convolution as a product whose left rows, the patches, are gathered a strip at a time.
#include "kernels/conv/conv.h"

#include "runtime/lookahead.h"

namespace tl::TL_TARGET {
namespace {

template <class T> struct Patches final : LeftOperand {
    const tl_conv_plan &plan;
    const T *in;
    int64_t group_channels;
    int64_t run_taps; // taps along a row that are neighbours in memory, and so are copied as one run

    Patches(const tl_conv_plan &conv_plan, const T *input)
        : plan(conv_plan), in(input), group_channels(plan.window.channels / plan.groups),
          run_taps(plan.groups == 1 && plan.window.dilation[2] == 1 ? plan.window.kernel[2] : 1) {}

    TL_LAMBDA void read(float *to, const T *from, int64_t count) const {
        // Rows of the strip are padded, and written from left to right.
        if (count < kLanes) return store(to, load_some(from, count));
        int64_t i = 0;
        for (; i + 4 * kLanes <= count; i += 4 * kLanes)
            for (int j = 0; j < 4 * kLanes; j += kLanes) store(to + i + j, load(from + i + j));
        for (; i + kLanes <= count; i += kLanes) store(to + i, load(from + i));
        if (i < count) store(to + count - kLanes, load(from + count - kLanes));
    }

    TL_LAMBDA void read(Half *to, const Half *from, int64_t count) const {
        __builtin_memcpy(to, from, 2 * count);
    }

    template <class To> TL_INLINE void clear(To *to, int64_t count) {
        for (int64_t i = 0; i < count; i += kLanes) store(to + i, Floats{});
    }

    Strip strip(int64_t group, Span rows, Span depth, float *buffer, int64_t stride) const override {
        return gather(group, rows, depth, buffer, stride);
    }

    static constexpr bool kHoldsHalves = sizeof(T) == sizeof(Half);
    bool holds_halves() const override { return kHoldsHalves; }

    StripOf<Half> half_strip(int64_t group, Span rows, Span depth, Half *buffer,
                             int64_t stride) const override {
        if constexpr (kHoldsHalves) return gather(group, rows, depth, buffer, stride);
        return {};
    }

    template <class To>
    TL_LAMBDA StripOf<To> gather(int64_t group, Span rows, Span depth, To *buffer, int64_t stride) const {
        const tl_window &window = plan.window;
        if (depth.count == 0) return {buffer, stride};
        const StripWindows windows(window, rows.start, rows.count);
        const int64_t step = window.stride[2] * window.channels, run_length = run_taps * group_channels;
        int64_t skip = depth.start ? depth.start % run_length : 0;
        TapCursor tap(window, depth.start ? depth.start / run_length * run_taps : 0);
        for (int64_t done = 0, count; done < depth.count; done += count, skip = 0, tap.advance(run_taps)) {
            count = smaller(run_length - skip, depth.count - done);
            const int64_t offset = tap.offset() * window.channels + group * group_channels + skip;
            for (int64_t r = 0; r < rows.count; r++) {
                To *to = buffer + r * stride + done;
                const int64_t left = windows.origins[r][2] + tap.shift(2);
                const int64_t first = windows.corners[r] * window.channels + offset;
                const bool on_image = windows.has_row(r, tap);
                if (windows.is_even) {
                    for (; r < rows.count; r++, to += stride)
                        if (on_image) read(to, in + (first + r * step), count);
                        else clear(to, count);
                    break;
                }
                if (on_image && left >= 0 && left + run_taps <= window.input[2]) {
                    read(to, in + first, count);
                    continue;
                }
                const int64_t begin = larger(0, -left * group_channels - skip);
                const int64_t end = smaller(count, (window.input[2] - left) * group_channels - skip);
                clear(to, count);
                if (on_image && begin < end) read(to + begin, in + (first + begin), end - begin);
            }
        }
        return {buffer, stride};
    }
};

bool is_pointwise(const tl_conv_plan &plan) {
    for (int d = 0; d < 3; d++)
        if (plan.window.kernel[d] != 1 || plan.window.stride[d] != 1 || plan.window.pad_before[d] != 0 ||
            plan.window.output[d] != plan.window.input[d])
            return false;
    return plan.groups == 1;
}

template <class T>
void convolve_patches(const tl_conv_plan &plan, const T *in, tl_address weight, const Epilogue &epilogue) {
    const tl_window &window = plan.window;
    const ProductShape shape{plan.groups, window.images * volume(window.output), plan.filters / plan.groups,
                             volume(window.kernel) * (window.channels / plan.groups), true};
    const StridedRows pixels(address_of(in), plan.in_dtype, shape.k * sizeof(T), sizeof(T));
    const Patches<T> patches(plan, in);
    const LeftOperand &left = is_pointwise(plan) ? static_cast<const LeftOperand &>(pixels) : patches;
    int64_t bytes;
    if (plan.weight_dtype == TL_INT16) {
        const ShortLayout layout(shape.k, shape.n, volume(window.kernel));
        convolve_shorts(plan, shape, address_of(in), left,
                        ShortWeights(layout, weight, bytes = layout.bytes()), epilogue);
    } else {
        bytes = packed_bytes(plan.weight_dtype, shape.k, shape.n);
        multiply(shape, left, PackedMatrices(plan.weight_dtype, weight, shape.k, bytes), epilogue);
    }
    note_streamed(weight, bytes * plan.groups);
}

} // namespace

int conv(const tl_conv_plan *plan, tl_address out, tl_address in, tl_address weight, tl_address scale,
         tl_address bias, tl_address residual) {
    const Epilogue epilogue(plan->epilogue, plan->filters, out, scale, bias, residual);
    if (plan->method == TL_CONV_DEPTHWISE) convolve_depthwise(*plan, in, at<float>(weight), epilogue);
    else if (plan->method == TL_CONV_WINOGRAD) convolve_winograd(*plan, in, weight, epilogue);
    else
        with_float_type(plan->in_dtype,
                        [&](auto *type) { convolve_patches(*plan, as(type, in), weight, epilogue); });
    return TL_OK;
}

} // namespace tl::TL_TARGET
