#include "kernels/gemm/epilogue.h"

namespace tl::TL_TARGET {
namespace {

// A vector of padding lets a block start at any column.
int64_t padded(int64_t columns) { return whole_vectors(columns) + kLanes; }

const float *widen_vector(float *to, int dtype, tl_address from, int64_t count, bool is_one = false) {
    read_floats(to, dtype, from, is_one ? 0 : size_of(dtype), count);
    store(to + count, Floats{});
    return to;
}

} // namespace

Epilogue::Epilogue(const tl_epilogue &spec, int64_t columns, tl_address out, tl_address scale,
                   tl_address bias, tl_address residual)
    : spec_(spec), function_(spec.function < 0 ? nullptr : &function_at(spec.function)),
      clamps_(spec.low != -kInfinity || spec.high != kInfinity), columns_(columns), out_(out),
      residual_(residual), widened_(padded(columns) * ((scale != 0) + (bias != 0))) {
    if (bias) bias_ = widen_vector(widened_, spec.bias_dtype, bias, columns);
    if (scale)
        scale_ = widen_vector(widened_ + (bias ? padded(columns) : 0), spec.scale_dtype, scale, columns,
                              spec.has_one_scale);
}

void Epilogue::apply_with_argument(float *values, int64_t count) const {
    constexpr int64_t kRun = 12 * kLanes;
    float arguments[kRun];
    fill(arguments, spec_.argument, kRun);
    for (int64_t i = 0; i < count; i += kRun)
        function_->on_registers(values + i, values + i, arguments, arguments, smaller(kRun, count - i));
}

template <class Out, class Residual>
void Epilogue::finish_as(int64_t row, int64_t column, int64_t rows, int64_t columns, float *sums,
                         int64_t sums_stride) const {
    if (!scale_ && !bias_ && !residual_ && !function_ && !clamps_) {
        for (int64_t r = 0; r < rows; r++)
            for_each_vector(columns, [to = at<Out>(out_) + (row + r) * columns_ + column,
                                      from = sums + r * sums_stride](int64_t i, int64_t lanes)
                                         TL_LAMBDA { store_some(to + i, load(from + i), lanes); });
        return;
    }
    const Floats low = splat(spec_.low), high = splat(spec_.high);
    // An absent scale or bias reads one neutral vector over and over, which spares the loop its branches.
    float neutral[2 * kLanes];
    store(neutral, splat(1)), store(neutral + kLanes, splat(-0.0f));
    const float *scale = scale_ ? scale_ + column : neutral,
                *bias = bias_ ? bias_ + column : neutral + kLanes;
    const int64_t scale_mask = scale_ ? -1 : 0, bias_mask = bias_ ? -1 : 0;
    const int64_t stride = columns_, corner = row * stride + column;
    const Residual *residual = residual_ ? at<Residual>(residual_) + corner : nullptr;
    Out *out = at<Out>(out_) + corner;
    const auto affine = [=](int64_t r, int64_t i, int64_t) TL_LAMBDA {
        return load(sums + r * sums_stride + i) * load(scale + (i & scale_mask)) +
               load(bias + (i & bias_mask));
    };
    const auto with_residual = [=](int64_t r, int64_t i, int64_t lanes) TL_LAMBDA {
        return affine(r, i, lanes) + load_some(residual + r * stride + i, lanes);
    };
    const auto combined = [=](int64_t r, int64_t i, int64_t lanes) TL_LAMBDA {
        return residual ? with_residual(r, i, lanes) : affine(r, i, lanes);
    };
    const auto write = [=](int64_t r, const auto &value) TL_LAMBDA {
        int64_t i = 0;
        for (; i + 2 * kLanes <= columns; i += 2 * kLanes) {
            const Floats first = value(r, i, kLanes), second = value(r, i + kLanes, kLanes);
            store(out + r * stride + i, clamp(first, low, high));
            store(out + r * stride + i + kLanes, clamp(second, low, high));
        }
        for (; i < columns; i += kLanes)
            store_some(out + r * stride + i, clamp(value(r, i, columns - i), low, high), columns - i);
    };
    if (!function_) {
        for (int64_t r = 0; r < rows; r++)
            if (residual) write(r, with_residual);
            else write(r, affine);
        return;
    }
    for (int64_t r = 0; r < rows; r++) {
        float *y = sums + r * sums_stride;
        for_each_vector(columns,
                        [=](int64_t i, int64_t lanes) TL_LAMBDA { store(y + i, combined(r, i, lanes)); });
        apply_function(y, columns);
        write(r, [=](int64_t, int64_t i, int64_t) TL_LAMBDA { return load(y + i); });
    }
}

void Epilogue::finish(int64_t row, int64_t column, int64_t rows, int64_t columns, float *sums,
                      int64_t sums_stride) const {
    const bool half_out = spec_.out_dtype == TL_FLOAT16, half_in = spec_.residual_dtype == TL_FLOAT16;
    const auto run = half_out
                         ? (half_in ? &Epilogue::finish_as<Half, Half> : &Epilogue::finish_as<Half, float>)
                         : (half_in ? &Epilogue::finish_as<float, Half> : &Epilogue::finish_as<float, float>);
    (this->*run)(row, column, rows, columns, sums, sums_stride);
}

} // namespace tl::TL_TARGET
