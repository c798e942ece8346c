#include "kernels/quantized/conv.h"

namespace tl::TL_TARGET {
namespace {

template <class T> Words every(const T *from, int64_t step, int64_t count) {
    if (step == 1 && count >= kLanes) return load_bits<Words>(from);
    Words lanes{};
    for (int i = 0; i < smaller(count, kLanes); i++) lanes[i] = load_bits<uint32_t>(from + i * step);
    return lanes;
}

} // namespace

FilterTerms QuantizedConv::terms(int64_t first, int64_t step, int64_t count, Words excess) const {
    if (count <= 0) return {Words{}, Floats{}, Floats{}};
    const Words biases = bias ? every(at<int32_t>(bias) + first, step, count) : Words{};
    const Floats scale = !scales              ? splat(1)
                         : plan.has_one_scale ? splat(*scales)
                                              : bit_cast<Floats>(every(scales + first, step, count));
    if (plan.bias_dtype == TL_INT32) return {biases - excess, scale, Floats{}};
    return {-excess, scale, bit_cast<Floats>(biases)};
}

int pack_quantized(const tl_pack_quantized_plan *plan, const tl_address *operands) {
    const auto pack = plan->is_depthwise ? pack_for_depthwise : pack_for_patches;
    *at<int64_t>(operands[1]) = pack(*plan, operands[0], at<uint8_t>(operands[2]), at<int32_t>(operands[3]));
    return TL_OK;
}

int quantized_conv(const tl_quantized_conv_plan *plan, const tl_address *operands) {
    const auto unsigned_zero = [](tl_address zero, int dtype) -> uint8_t {
        return (zero ? *at<uint8_t>(zero) : 0) ^ flip_of(dtype);
    };
    const int32_t out_zero = unsigned_zero(operands[6], plan->out_dtype) - flip_of(plan->out_dtype);
    const QuantizedConv conv{*plan,
                             operands[0],
                             at<uint8_t>(operands[1]),
                             operands[2],
                             operands[3],
                             at<float>(operands[4]),
                             flip_of(plan->in_dtype),
                             unsigned_zero(operands[5], plan->in_dtype),
                             {plan->out_dtype, out_zero, plan->low, plan->high, 1}};
    if (plan->is_depthwise) convolve_quantized_depthwise(conv);
    else convolve_quantized_patches(conv);
    return TL_OK;
}

} // namespace tl::TL_TARGET
