// Sums and products of quantized tensors, and functions by table.
#include "kernels/quantized/levels.h"

namespace tl::TL_TARGET {
namespace {

// A long row is cut into pieces of this size for the threads.
constexpr int64_t kPiece = 4096;

class Dequantizer {
  public:
    TL_LAMBDA explicit Dequantizer(const tl_levels &levels)
        : flip_(flip_of(levels.dtype) * kEveryByte), zero_(levels.zero + flip_of(levels.dtype)),
          scale_(levels.scale) {}

    TL_LAMBDA Floats operator()(Words block, int i) const {
        return to_floats(quarter(block ^ flip_, i) - zero_) * scale_;
    }

  private:
    uint32_t flip_;
    int32_t zero_;
    float scale_;
};

// Each step rounds as it would between float32 tensors.
template <bool Multiplies>
void combine(const tl_levels (&levels)[3], uint8_t *out, const uint8_t *a, const uint8_t *b, int64_t count) {
    const Rounding rounding(levels[0]);
    const Dequantizer left(levels[1]), right(levels[2]);
    const float scale = levels[0].scale;
    const auto combined = [&](const uint8_t *x, const uint8_t *y) TL_LAMBDA {
        Floats quarters[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            const Floats first = left(load_bits<Words>(x), i), second = right(load_bits<Words>(y), i);
            quarters[i] = (Multiplies ? first * second : first + second) / scale;
        }
        return rounding.block(quarters);
    };
    if (count < kBlock) {
        uint8_t padded[2][2 * kBlock] = {};
        copy_few<kBlock>(padded[0], a, count), copy_few<kBlock>(padded[1], b, count);
        return store_block(out, combined(padded[0], padded[1]), count);
    }
    for (int64_t block = 0; block < count; block += kBlock) {
        const int64_t start = block_start(block, count);
        store_block(out + start, combined(a + start, b + start), kBlock);
    }
}

} // namespace

int quantized_binary(const tl_quantized_binary_plan *plan, const tl_address *operands) {
    const tl_loop &loop = plan->loop;
    const int outer = loop.rank - 1;
    const int64_t length = loop.shape[outer], pieces = divide_up(length, kPiece),
                  rows = loop.shape[outer - 1];
    const auto run = plan->function == TL_MUL ? combine<true> : combine<false>;
    parallel_ranges(
        loop_size(loop, outer) * pieces, smaller(length, kPiece), [&](int64_t begin, int64_t end) {
            int64_t offsets[TL_MAX_OPERANDS], row = begin / pieces, along = row % rows,
                                              start = begin % pieces * kPiece;
            loop_offsets(loop, outer, row, offsets);
            for (int64_t item = begin; item < end; item++) {
                const auto place = [&](int i) { return at<uint8_t>(operands[i] + offsets[i] + start); };
                run(plan->levels, place(0), place(1), place(2), smaller(kPiece, length - start));
                if ((start += kPiece) < length) continue;
                start = 0, row++;
                if (++along == rows) along = 0, loop_offsets(loop, outer, row, offsets);
                else
                    for (int i = 0; i < 3; i++) offsets[i] += loop.strides[i * loop.rank + outer - 1];
            }
        });
    return TL_OK;
}

int quantized_lookup(const tl_quantized_lookup_plan *plan, const tl_address *operands) {
    uint8_t table[256];
    for (int i = 0; i < 256; i++) table[i] = at<uint8_t>(operands[2])[i ^ flip_of(plan->in_dtype)];
    parallel_ranges(plan->count, 1, [&](int64_t begin, int64_t end) {
        uint8_t *const out = at<uint8_t>(operands[0]);
        const uint8_t *const in = at<uint8_t>(operands[1]), *const entries = table;
#pragma GCC unroll 8
        for (int64_t i = begin; i < end; i++) out[i] = entries[in[i]];
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
