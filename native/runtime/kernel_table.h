// What a target provides: the kernels of its base, and the micro-kernels that an extension may replace.
#pragma once

#include "runtime/scalars.h"

// clang-format off
// Each of these is `int tl_name(const tl_name_plan *, const tl_address *operands)`.
#define TL_FOR_EACH_PLANNED_KERNEL(X) \
    X(draw) X(sequence) X(join) \
    X(sort) X(suppress) X(take) X(locate) X(scatter) X(scan) X(band) X(resample) X(sample_grid) \
    X(rearrange) X(repeat_slices) X(search) X(reduce_integers) X(softmax_columns) X(normalize_channels) \
    X(window_maxima) X(pool_planes) X(reduce_bags) \
    X(sample_regions) X(spectra) X(distances) X(normalize_groups) X(recurrence) X(tree_scores) \
    X(pack_quantized) X(quantized_conv) X(quantized_pool) X(quantized_binary) X(quantized_lookup)
#define TL_FOR_EACH_KERNEL(X) \
    X(copy) X(function_name) X(function_arity) X(map) X(gather) X(reduce) X(min_max) X(normalize_rows) \
    X(rotary) X(dynamic_quantize) X(gemm) X(packed_bytes) X(pack) X(packed_nibble_bytes) X(pack_nibbles) \
    X(packed_short_bytes) X(pack_shorts) X(nibble_scale_bytes) X(scale_nibbles) \
    X(map_integers) X(find_extreme) X(integer_gemm) X(conv) X(pool) X(attention) \
    TL_FOR_EACH_PLANNED_KERNEL(X)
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
    int dtype;
};

// Memory to pull into the cache meanwhile. Each panel starts `stride` further on, and moves by `step` for
// every four terms.
struct Prefetch {
    tl_address data;
    int64_t stride, step;
};

// c (+)= a b. Whole vectors are written, and may be whole panels, so the rows of c are padded.
template <class A> struct StripProduct {
    int64_t rows, columns, depth;
    StripOf<A> a;
    Panels b;
    float *c;
    int64_t c_stride;
    bool accumulate;
    Prefetch prefetch = {};
};

// multiply_strip for two half operands.
using HalfKernel = void(const StripProduct<Half> &product);

// Contiguous rows of 8-bit activations. Xor `flip` makes them uint8, which `zero` already is.
struct ByteRows {
    const uint8_t *data;
    uint8_t flip, zero;
};

// Up to kTileRows rows of them, as an IntegerKernel stores them.
struct IntegerStrip {
    int rows;
    int64_t k, stride;  // in activations; the stride leaves room for whole vectors
    tl_address storage; // four bytes for each activation
    // The rest is the kernel's to set, if it needs to.
    uint32_t zero = 0; // the zero point as stored
    int64_t outliers = 0;
    bool is_wide = false;
};

// All that depends on the instruction which multiplies bytes.
struct IntegerKernel {
    int weight_dtype; // int8 or uint8, as stored

    // Packs a panel of up to `columns` weights, each xor `flip`, and stores the columns' sums.
    void (*pack_panel)(int8_t *to, void *sums, tl_address from, int64_t row_stride, int64_t column_stride,
                       int64_t k, int64_t columns, uint8_t flip);
    // Fills a strip and, unless they are null, the sums of its rows less their zero point.
    void (*read_strip)(IntegerStrip &strip, const ByteRows &a, uint32_t *row_sums);
    // c = a b for one panel, as [rows][kPanel]. Every four terms, it prefetches `ahead` and moves that on.
    void (*multiply)(const IntegerStrip &a, const int8_t *b, int32_t *c, tl_address ahead,
                     int64_t ahead_step);
};

// One run of terms in each of several rows: 16-bit integers, and for each row the size of their unit.
struct ShortRun {
    int16_t *data;
    int64_t stride;
    float *units;
    int64_t unit_stride;
};

constexpr int kMaxStripRuns = 16;

// Up to kTileRows rows of runs, whose length is a multiple of 8.
struct ShortStrip {
    int rows, run_count;
    int64_t run_length;
    ShortRun runs[kMaxStripRuns];
};

struct ShortPanel {
    const int16_t *data;
    const float *units; // of the columns
    int64_t columns;    // at least these are written, and at most the whole panel
    float *sums;
    int64_t sums_stride;
    bool accumulate;
    tl_address ahead; // is prefetched every four terms, and moved on
    int64_t ahead_step;
};

// sums (+)= the strip times the panel. Each run's sum is exact, and runs are added in float32.
using ShortKernel = void(const ShortStrip &strip, const ShortPanel &panel);

const KernelTable &active_kernels();
ShortKernel *active_short_kernel();
const IntegerKernel &active_integer_kernel();
// Null if halves have to be widened. It sums in half only if the user has chosen that.
HalfKernel *active_half_kernel();

} // namespace tl
