// The public kernel functions: each forwards to the active target, and lets no exception out.
#include <new>

#include "runtime/float_mode.h"
#include "runtime/kernel_table.h"
#include "runtime/thread_pool.h"

using tl::active_kernels;
using tl::KernelTable;

namespace {

template <class Entry, class... Arguments> int call(Entry entry, Arguments... arguments) {
    const tl::StandardFloatMode mode;
    const tl::Caller caller;
    try {
        return (active_kernels().*entry)(arguments...);
    } catch (const std::bad_alloc &) {
        return TL_OUT_OF_MEMORY;
    }
}

} // namespace

#define TL_FORWARD(name)                                                                                     \
    int tl_##name(const tl_##name##_plan *plan, const tl_address *operands) {                                \
        return call(&KernelTable::name, plan, operands);                                                     \
    }
TL_FOR_EACH_PLANNED_KERNEL(TL_FORWARD)

int tl_copy(const tl_loop *loop, tl_address out, tl_address in) {
    return call(&KernelTable::copy, loop, out, in);
}

const char *tl_function_name(int code) { return active_kernels().function_name(code); }

int tl_function_arity(int code) { return active_kernels().function_arity(code); }

int tl_map(const tl_map_plan *plan, const tl_address *operands) {
    return call(&KernelTable::map, plan, operands);
}

int tl_map_integers(const tl_integer_map_plan *plan, const tl_address *operands) {
    return call(&KernelTable::map_integers, plan, operands);
}

int tl_gather(tl_address out, tl_address in, tl_address indices, int64_t outer, int64_t length, int64_t count,
              int64_t item_bytes, int allow_negative) {
    return call(&KernelTable::gather, out, in, indices, outer, length, count, item_bytes, allow_negative);
}

int tl_reduce(const tl_reduce_plan *plan, tl_address out, tl_address in) {
    return call(&KernelTable::reduce, plan, out, in);
}

int tl_find_extreme(const tl_reduce_plan *plan, tl_address out, tl_address in) {
    return call(&KernelTable::find_extreme, plan, out, in);
}

int tl_min_max(int dtype, int64_t count, tl_address in, tl_address low, tl_address high) {
    return call(&KernelTable::min_max, dtype, count, in, low, high);
}

int tl_normalize_rows(const tl_rows_plan *plan, tl_address out, tl_address in, tl_address weight,
                      tl_address bias) {
    return call(&KernelTable::normalize_rows, plan, out, in, weight, bias);
}

int tl_rotary(const tl_rotary_plan *plan, tl_address out, tl_address x, tl_address cos, tl_address sin) {
    return call(&KernelTable::rotary, plan, out, x, cos, sin);
}

int tl_dynamic_quantize(int dtype, int64_t count, tl_address in, tl_address out, tl_address scale,
                        tl_address zero_point) {
    return call(&KernelTable::dynamic_quantize, dtype, count, in, out, scale, zero_point);
}

int tl_gemm(const tl_gemm_plan *plan, tl_address out, tl_address a, tl_address b, tl_address scale,
            tl_address bias, tl_address residual) {
    return call(&KernelTable::gemm, plan, out, a, b, scale, bias, residual);
}

int64_t tl_packed_bytes(int dtype, int64_t k, int64_t n) {
    return active_kernels().packed_bytes(dtype, k, n);
}

int tl_pack(int dtype, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, tl_address out,
            tl_address b) {
    return call(&KernelTable::pack, dtype, k, n, row_stride, column_stride, out, b);
}

int64_t tl_packed_nibble_bytes(int64_t k, int64_t n, int64_t block_size, int has_zero_points) {
    return active_kernels().packed_nibble_bytes(k, n, block_size, has_zero_points);
}

int tl_pack_nibbles(int64_t k, int64_t n, int64_t block_size, tl_address out, tl_address nibbles,
                    tl_address scales, tl_address zero_points) {
    return call(&KernelTable::pack_nibbles, k, n, block_size, out, nibbles, scales, zero_points);
}

int64_t tl_packed_short_bytes(int64_t k, int64_t n, int64_t taps) {
    return active_kernels().packed_short_bytes(k, n, taps);
}

int tl_pack_shorts(int64_t k, int64_t n, int64_t taps, tl_address out, tl_address halves, int32_t *verdict) {
    return call(&KernelTable::pack_shorts, k, n, taps, out, halves, verdict);
}

int64_t tl_nibble_scale_bytes(int64_t k, int64_t n) { return active_kernels().nibble_scale_bytes(k, n); }

int tl_scale_nibbles(int64_t k, int64_t n, int64_t block_size, int has_zero_points, tl_address packed,
                     int32_t *verdict) {
    return call(&KernelTable::scale_nibbles, k, n, block_size, has_zero_points, packed, verdict);
}

int tl_integer_gemm(const tl_integer_gemm_plan *plan, tl_address out, tl_address a, tl_address a_zero_point,
                    tl_address a_scale, tl_address b, tl_address b_zero_points, tl_address scale,
                    tl_address bias, tl_address residual) {
    return call(&KernelTable::integer_gemm, plan, out, a, a_zero_point, a_scale, b, b_zero_points, scale,
                bias, residual);
}

int tl_conv(const tl_conv_plan *plan, tl_address out, tl_address in, tl_address weight, tl_address scale,
            tl_address bias, tl_address residual) {
    return call(&KernelTable::conv, plan, out, in, weight, scale, bias, residual);
}

int tl_pool(const tl_window *window, int pooling, int in_dtype, int out_dtype, tl_address out,
            tl_address in) {
    return call(&KernelTable::pool, window, pooling, in_dtype, out_dtype, out, in);
}

int tl_attention(const tl_attention_plan *plan, tl_address out, tl_address query, tl_address key,
                 tl_address value, tl_address mask) {
    return call(&KernelTable::attention, plan, out, query, key, value, mask);
}
