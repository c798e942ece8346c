// What a target provides: the kernels of its base, and the micro-kernels that an extension may replace.
#pragma once

#include "runtime/scalars.h"

// clang-format off
#define TL_FOR_EACH_KERNEL(X) \
    X(copy) X(function_name) X(function_arity) X(map) X(gather) X(reduce) X(min_max) X(normalize_rows) \
    X(rotary) X(dynamic_quantize) X(gemm) X(packed_bytes) X(pack) X(packed_nibble_bytes) X(pack_nibbles) \
    X(integer_gemm) X(conv) X(pool) X(attention)
// clang-format on

namespace tl {

// Entries have the signatures of their public functions.
struct KernelTable {
#define TL_ENTRY(name) decltype(&tl_##name) name;
    TL_FOR_EACH_KERNEL(TL_ENTRY)
#undef TL_ENTRY
};

// Up to kTileRows rows of a product's left operand.
template <class T> struct StripOf {
    const T *data;
    int64_t stride; // in elements
};

struct Panels {
    tl_address data;
    int64_t stride; // from one panel to the next, in bytes
    int dtype;      // float16 or float32
};

// Memory to pull into the cache meanwhile: `bytes` from each of a run of panels.
struct Prefetch {
    tl_address data;
    int64_t stride, bytes;
};

// multiply_strip for two half operands.
using HalfKernel = void(int rows, int64_t columns, int64_t depth, StripOf<Half> a, Panels b, float *c,
                        int64_t c_stride, bool accumulate, Prefetch prefetch);

// All that depends on the instruction which multiplies bytes. `depth` is k rounded up to a multiple of 4.
struct IntegerKernel {
    int activation_bytes;
    int activation_offset; // an activation is stored as its uint8 value plus this

    // Packs a panel of up to `columns` weights, each xor `flip`, and stores the columns' sums.
    void (*pack_panel)(int8_t *to, void *sums, tl_address from, int64_t row_stride, int64_t column_stride,
                       int64_t k, int64_t columns, uint8_t flip);
    // Stores a row of activations, each xor `flip`, and returns their sum if it is wanted.
    uint32_t (*read_row)(void *to, const uint8_t *from, int64_t k, uint8_t flip, bool wants_sum);
    // c = a b for one panel. Every four terms, it prefetches `ahead` and moves that by `ahead_step`.
    void (*multiply)(int rows, int64_t depth, const void *a, int64_t a_stride, const int8_t *b, int32_t *c,
                     int64_t c_stride, tl_address ahead, int64_t ahead_step);
};

// Two bytes times weights of at most this size fit 16 bits. Models with a reduced range have no others.
constexpr int kSmallWeight = 64;

const KernelTable &active_kernels();
const IntegerKernel &active_integer_kernel(bool has_small_weights);
// Null if halves have to be widened. It sums in half only if the user has chosen that.
HalfKernel *active_half_kernel();

} // namespace tl
