// The 8-bit micro-kernel of a target whose `dot` is exact. An extension compiles this file again.
#include "kernels/gemm/integer_tile.h"

namespace tl::TL_TARGET {
namespace {

struct TargetDot {
    using Activation = DotActivation;
    static constexpr int kSteps = 4 / kDotDepth;

    TL_INLINE auto weights(const int8_t *b, int step, int vector) {
        return load_dot_weights(b + (step * kPanel + vector * kLanes) * kDotDepth);
    }

    template <class X, class W> TL_INLINE Ints add(Ints sums, X x, W w) { return dot(sums, x, w); }
};

void read_strip(IntegerStrip &strip, const ByteRows &a, uint32_t *row_sums) {
    const int64_t k = strip.k;
    const uint8_t flip = a.flip;
    strip.zero = a.zero + kDotOffset;
    for (int r = 0; r < strip.rows; r++) {
        const uint8_t *__restrict from = a.data + r * k;
        DotActivation *to = at<DotActivation>(strip.storage) + r * strip.stride;
        for (int64_t i = 0; i < k; i++) to[i] = static_cast<DotActivation>((from[i] ^ flip) + kDotOffset);
        for (int64_t i = k; i < round_up(k, 4); i++) to[i] = 0;
        if (!row_sums) continue;
        uint32_t sum = 0;
        for (int64_t i = 0; i < k; i++) sum += to[i];
        row_sums[r] = sum - static_cast<uint32_t>(k) * strip.zero;
    }
}

} // namespace

extern const IntegerKernel integer_kernel = {TL_INT8, pack_panel<kDotDepth, int8_t>, read_strip,
                                             multiply_panel<TargetDot>};

} // namespace tl::TL_TARGET
