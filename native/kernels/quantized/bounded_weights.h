// The micro-kernel of quantized layers on x86 without VNNI, where the instruction that multiplies bytes
// saturates at 16 bits. Weights whose positive and whose negative members each sum to at most 128 cannot make
// it, whatever the activations. Packing takes out the few weights that break this bound, and the kernel adds
// them last. Where sets of four keep the bound too, two instructions' results are added before they are
// widened, which saves a quarter of the multiplications.
#pragma once

#include "kernels/gemm/micro_kernel.h"
#include "kernels/quantized/levels.h"

namespace tl::TL_TARGET {

#ifdef TL_SHORT_PRODUCTS // x86
constexpr bool kMayBoundWeights = true;
#else
constexpr bool kMayBoundWeights = false;
#endif

// Only the IntegerKernel that would otherwise saturate stores its weights unsigned.
TL_INLINE bool bounds_weights() {
    return kMayBoundWeights && active_integer_kernel().weight_dtype == TL_UINT8;
}

// A vector of weights that was taken out, for four terms from k on.
struct Remainder {
    int8_t weights[kBlock];
    int64_t k;
};

struct PanelBounds {
    int64_t holds_for_fours;
    int64_t remainders[kTileVectors + 1]; // where each vector's begin, and where the last's end
};

// A panel is [depth / 4][kPanel][4] of int8, and its depth a multiple of 8.
struct BoundedPanel {
    const int8_t *weights;
    int64_t depth;
    const PanelBounds &bounds;
    const Remainder *remainders;
};

TL_INLINE int64_t most_remainders(int64_t depth) { return depth / 8 * 3 * kTileVectors; }

// Appends the panel's remainders to the `count` that there are.
PanelBounds bound_panel(int8_t *weights, int64_t depth, Remainder *remainders, int64_t &count);

// c = a b, as [rows][kPanel]. Every four terms, `ahead` moves on.
void multiply_bounded(StripOf<uint8_t> a, int64_t rows, const BoundedPanel &b, int32_t *c, tl_address ahead,
                      int64_t ahead_step);

} // namespace tl::TL_TARGET
