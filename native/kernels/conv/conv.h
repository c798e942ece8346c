// The methods of tl_conv that are not a plain product.
#pragma once

#include "kernels/conv/window.h"
#include "kernels/gemm/short_product.h"

namespace tl::TL_TARGET {

void convolve_depthwise(const tl_conv_plan &plan, tl_address in, const float *weight,
                        const Epilogue &epilogue);
void convolve_winograd(const tl_conv_plan &plan, tl_address in, tl_address weight, const Epilogue &epilogue);
void convolve_shorts(const tl_conv_plan &plan, const ProductShape &shape, tl_address in,
                     const LeftOperand &patches, const ShortWeights &weights, const Epilogue &epilogue);

} // namespace tl::TL_TARGET
