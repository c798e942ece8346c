#include "kernels/quantized/bounded_weights.h"

#ifdef TL_SHORT_PRODUCTS

namespace tl::TL_TARGET {
namespace {

typedef int8_t SignedBytes __attribute__((vector_size(kBlock)));

constexpr int kRows = kTileRows * 2 / 3;
constexpr int64_t kGroupBytes = 4 * kPanel;

// A mask of the pairs that break the bound, each together with the same pair of `others`.
TL_INLINE Ints beyond_bound(Ints weights, Ints others = Ints{}) {
    const auto sum = [](Ints bytes)
                         TL_LAMBDA { return bit_cast<Shorts>(dot_bytes(Ints{} + kEveryByte, bytes)); };
    const auto positive = [](Ints bytes)
                              TL_LAMBDA { return bytes & bit_cast<Ints>(bit_cast<SignedBytes>(bytes) > 0); };
    const Shorts up = sum(positive(weights)) + sum(positive(others)), down = sum(weights) + sum(others) - up;
    return bit_cast<Ints>((up > 128) | (down < -128));
}

TL_INLINE bool any_pair(Ints mask) { return any(mask != 0); }

template <int Rows, bool InFours>
TL_INLINE void tile(StripOf<uint8_t> a, const BoundedPanel &panel, int32_t *c, tl_address ahead,
                    int64_t ahead_step) {
    Ints sums[Rows][kTileVectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++) sums[i / kTileVectors][i % kTileVectors] = Ints{};
    const auto add = [](Ints &sum, Ints shorts) TL_LAMBDA { sum = add_in_place(sum, add_pairs(shorts)); };
    constexpr int kGroups = InFours ? 2 : 1;
    RowCursor<Rows, uint8_t> left(a.data, a.stride);
    for (const int8_t *b = panel.weights, *end = b + panel.depth * kPanel; b < end;
         b += kGroups * kGroupBytes, left.advance(4 * kGroups), ahead += kGroups * ahead_step) {
        __builtin_prefetch(at<char>(ahead), 0, 2);
        Ints w[kGroups][kTileVectors];
#pragma GCC unroll 8
        for (int i = 0; i < kGroups * kTileVectors; i++)
            w[i / kTileVectors][i % kTileVectors] = in_register(load_bits<Ints>(b + i * kBlock));
#pragma GCC unroll 16
        for (int r = 0; r < Rows; r++) {
            const Ints x = load_dot_activations(left(r, 0)),
                       next = load_dot_activations(left(r, 4 * (kGroups - 1)));
#pragma GCC unroll 4
            for (int v = 0; v < kTileVectors; v++) {
                Shorts products = bit_cast<Shorts>(dot_bytes(x, w[0][v]));
                if constexpr (InFours) products += bit_cast<Shorts>(dot_bytes(next, w[1][v]));
                add(sums[r][v], bit_cast<Ints>(products));
            }
        }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; v++) {
        for (int64_t i = panel.bounds.remainders[v]; i < panel.bounds.remainders[v + 1]; i++) {
            const Remainder &each = panel.remainders[i];
            const Ints w = load_bits<Ints>(each.weights);
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++)
                add(sums[r][v], dot_bytes(load_dot_activations(a.data + r * a.stride + each.k), w));
        }
#pragma GCC unroll 16
        for (int r = 0; r < Rows; r++) store(c + r * kPanel + v * kLanes, sums[r][v]);
    }
}

template <int Rows, bool InFours>
__attribute__((noinline)) void tiles(StripOf<uint8_t> a, int64_t rows, const BoundedPanel &b, int32_t *c,
                                     tl_address ahead, int64_t ahead_step) {
    for (; rows >= Rows; rows -= Rows, a.data += Rows * a.stride, c += Rows * kPanel)
        tile<Rows, InFours>(a, b, c, ahead, ahead_step);
    if constexpr (Rows > 1)
        if (rows) tiles<Rows - 1, InFours>(a, rows, b, c, ahead, ahead_step);
}

} // namespace

PanelBounds bound_panel(int8_t *weights, int64_t depth, Remainder *remainders, int64_t &count) {
    int64_t broken = 0;
    for (int64_t k = 0; k < depth; k += 8)
        for (int v = 0; v < kTileVectors; v++) {
            const int8_t *first = weights + k * kPanel + v * kBlock;
            broken += any_pair(beyond_bound(load_bits<Ints>(first), load_bits<Ints>(first + kGroupBytes)));
        }
    // A remainder costs more than twice what a step in fours saves.
    PanelBounds bounds{3 * broken <= depth / 8 * kTileVectors, {count}};
    const auto take_out = [&](int8_t *from, int64_t k, Ints mask) {
        const Ints all = load_bits<Ints>(from), taken = all & mask, kept = all & ~mask;
        __builtin_memcpy(remainders[count].weights, &taken, kBlock);
        remainders[count++].k = k;
        __builtin_memcpy(from, &kept, kBlock);
    };
    for (int v = 0; v < kTileVectors; bounds.remainders[++v] = count)
        for (int64_t k = 0; k < depth; k += 4) {
            int8_t *own = weights + k * kPanel + v * kBlock;
            if (const Ints pairs = beyond_bound(load_bits<Ints>(own)); any_pair(pairs))
                take_out(own, k, pairs & 0x00FF00FF);
            if (!bounds.holds_for_fours || k % 8 == 0) continue;
            const Ints fours = beyond_bound(load_bits<Ints>(own), load_bits<Ints>(own - kGroupBytes));
            if (any_pair(fours)) take_out(own, k, fours);
        }
    return bounds;
}

void multiply_bounded(StripOf<uint8_t> a, int64_t rows, const BoundedPanel &b, int32_t *c, tl_address ahead,
                      int64_t ahead_step) {
    if (b.bounds.holds_for_fours) tiles<kRows, true>(a, rows, b, c, ahead, ahead_step);
    else tiles<kTileRows, false>(a, rows, b, c, ahead, ahead_step);
}

} // namespace tl::TL_TARGET

#endif
