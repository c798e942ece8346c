// The two methods of a quantized convolution: a product of patches, and depthwise.
#pragma once

#include "kernels/conv/window.h"
#include "kernels/quantized/levels.h"

namespace tl::TL_TARGET {

// What turns the sums of a vector of filters into outputs.
struct FilterTerms {
    Words offset;
    Floats scale, shift;

    TL_LAMBDA Ints exact(Words sums) const { return bit_cast<Ints>(sums + offset); }
    TL_LAMBDA Floats scaled(Ints exact_sums) const { return to_floats(exact_sums) * scale + shift; }
};

struct QuantizedConv {
    const tl_quantized_conv_plan &plan;
    tl_address out;
    const uint8_t *in;
    tl_address weights, bias;
    const float *scales;
    uint8_t in_flip, in_zero; // the zero point is that of the flipped input
    tl_levels out_levels;

    // For `count` filters that lie `step` apart. `excess` is what the input's zero point adds to their sums.
    FilterTerms terms(int64_t first, int64_t step, int64_t count, Words excess) const;
};

// These return the size, or with no `out` a bound on it.
int64_t pack_for_patches(const tl_pack_quantized_plan &plan, tl_address out, const uint8_t *weights,
                         const int32_t *zeros);
int64_t pack_for_depthwise(const tl_pack_quantized_plan &plan, tl_address out, const uint8_t *weights,
                           const int32_t *zeros);

void convolve_quantized_patches(const QuantizedConv &conv);
void convolve_quantized_depthwise(const QuantizedConv &conv);

} // namespace tl::TL_TARGET
