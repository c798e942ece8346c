// Rearranges the right operand of a product into panels.
#include "kernels/gemm/integer_gemm.h"
#include "kernels/gemm/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

template <class T>
void pack_from_rows(T *to, tl_address from, int64_t row_stride, int64_t depth, int64_t columns) {
    const int64_t whole = columns / kPanel * kPanel;
    constexpr int64_t kBand = 8; // rows at a time, so that reads and writes both fill cache lines
    for (int64_t start = 0; start < depth; start += kBand) {
        const int64_t end = smaller(start + kBand, depth);
        for (int64_t n = 0; n < whole; n += kPanel)
            for (int64_t k = start; k < end; k++) {
                const tl_address source = from + k * row_stride + n * sizeof(T);
                __builtin_prefetch(at<char>(source + 2 * kBand * row_stride));
                __builtin_memcpy(to + n * depth + k * kPanel, at<T>(source), kPanel * sizeof(T));
            }
    }
    for (int64_t k = 0; whole < columns && k < depth; k++)
        for (int64_t n = whole; n < whole + kPanel; n += kLanes)
            store(to + whole * depth + k * kPanel + n - whole,
                  n < columns ? load_some(at<T>(from + k * row_stride) + n, columns - n) : Floats{});
}

template <class T>
void pack_from_columns(T *to, tl_address from, int64_t column_stride, int64_t depth, int64_t columns) {
    for (int64_t n = 0; n < whole_panels(columns); n += kLanes) {
        T *panel = to + n / kPanel * kPanel * depth + n % kPanel;
        const auto square = [&](int64_t k, int64_t lanes, int64_t present) TL_LAMBDA {
            Floats block[kLanes];
#pragma GCC unroll 16
            for (int i = 0; i < kLanes; i++) {
                const tl_address source = from + (n + i) * column_stride + k * sizeof(T);
                if (k * sizeof(T) % 64 == 0) __builtin_prefetch(at<char>(source + kLanes * column_stride));
                block[i] = i < present ? load_some(at<T>(source), lanes) : Floats{};
            }
            transpose(block);
#pragma GCC unroll 16
            for (int i = 0; i < kLanes; i++)
                if (i < lanes) store(panel + (k + i) * kPanel, block[i]);
        };
        int64_t k = 0;
        if (n + kLanes <= columns)
            for (; k + kLanes <= depth; k += kLanes) square(k, kLanes, kLanes);
        for (; k < depth; k += kLanes) square(k, smaller(kLanes, depth - k), columns - n);
    }
}

template <class T>
void pack_from_anything(T *to, tl_address from, int64_t row_stride, int64_t column_stride, int64_t depth,
                        int64_t columns) {
    for (int64_t first = 0; first < columns; first += kPanel)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t n = first; n < first + kPanel; n++)
                *to++ = n < columns ? *at<T>(from + k * row_stride + n * column_stride) : T{};
}

} // namespace

Panels pack_panels(void *to, int dtype, tl_address from, int64_t row_stride, int64_t column_stride,
                   int64_t depth, int64_t columns) {
    const int64_t size = size_of(dtype);
    with_float_type(dtype, [&](auto *type) {
        auto *panels = as(type, address_of(to));
        if (column_stride == size) pack_from_rows(panels, from, row_stride, depth, columns);
        else if (row_stride == size) pack_from_columns(panels, from, column_stride, depth, columns);
        else pack_from_anything(panels, from, row_stride, column_stride, depth, columns);
    });
    return {address_of(to), depth * kPanel * size, dtype};
}

int64_t packed_bytes(int dtype, int64_t k, int64_t n) {
    return size_of(dtype) == 1 ? packed_integer_bytes(k, n)
                               : divide_up(n, kPanel) * panel_stride(k, size_of(dtype));
}

int pack(int dtype, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, tl_address out,
         tl_address b) {
    if (size_of(dtype) == 1) return pack_integers(dtype, k, n, row_stride, column_stride, out, b), TL_OK;
    parallel_ranges(divide_up(n, kPanel), k * kPanel, [&](int64_t begin, int64_t end) {
        for (int64_t p = begin; p < end; p++)
            pack_panels(at<void>(out + p * panel_stride(k, size_of(dtype))), dtype,
                        b + p * kPanel * column_stride, row_stride, column_stride, k,
                        smaller(kPanel, n - p * kPanel));
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
