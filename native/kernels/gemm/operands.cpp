#include "kernels/gemm/operands.h"

namespace tl::TL_TARGET {

// Neighbouring rows up to this length are widened as one run.
constexpr int64_t kShortRow = 192;

// Whether so many rows, this far apart, compete for the same sets of an L1 cache with eight ways.
static bool crowds_level1(int64_t rows, int64_t row_stride) {
    return rows > kRowsReadInPlace && row_stride % 1024 == 0;
}

inline TL_LAMBDA tl_address StridedRows::corner_of(int64_t batch, Span rows, Span depth) const {
    return data + batch_offset(batches, 1, batch) + rows.start * row_stride + depth.start * column_stride;
}

StripOf<Half> StridedRows::half_strip(int64_t batch, Span rows, Span depth, Half *buffer,
                                      int64_t stride) const {
    const tl_address corner = corner_of(batch, rows, depth);
    if (column_stride == 2) return {at<Half>(corner), row_stride / 2};
    for (int64_t k = 0; k < depth.count; k++)
        for (int64_t row = 0; row < rows.count; row++)
            buffer[row * stride + k] = *at<Half>(corner + row * row_stride + k * column_stride);
    return {buffer, stride};
}

Strip StridedRows::strip(int64_t batch, Span rows, Span depth, float *buffer, int64_t stride) const {
    const tl_address corner = corner_of(batch, rows, depth);
    if (column_stride != size_of(dtype)) {
        for (int64_t row = 0; row < rows.count; row++)
            read_floats(buffer + row * stride, dtype, corner + row * row_stride, column_stride, depth.count);
        return {buffer, stride};
    }
    if (dtype == TL_FLOAT32 && !crowds_level1(rows.count, row_stride))
        return {at<float>(corner), row_stride / 4};
    const auto copy_run = [next_strip = rows.count * row_stride, this](float *to, tl_address from,
                                                                       int64_t count) TL_LAMBDA {
        with_float_type(dtype, [&](auto *type) TL_LAMBDA {
            convert(to, as(type, from), count);
            for (size_t line = 0; line < count * sizeof *type; line += 64)
                __builtin_prefetch(at<char>(from + next_strip + line), 0, 2);
        });
    };
    if (row_stride == column_stride * depth.count && depth.count <= kShortRow)
        return copy_run(buffer, corner, rows.count * depth.count), Strip{buffer, depth.count};
    for (int64_t row = 0; row < rows.count; row++)
        copy_run(buffer + row * stride, corner + row * row_stride, depth.count);
    return {buffer, stride};
}

} // namespace tl::TL_TARGET
