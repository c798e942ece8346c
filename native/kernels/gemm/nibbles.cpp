// Products with 4-bit weights, which are never expanded beyond a cache block.
// A panel holds, for each block of its depth: kPanel scales, kPanel zero points if there are any,
// and then rows of kPanel words. A word is eight successive weights of one column.
#include "kernels/gemm/gemm.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kMaxStreamedRows = 3;
constexpr int kStreamedPanels = kTileVectors > 2 ? 1 : 2;

struct NibbleLayout {
    int64_t block_size, blocks;
    bool has_zero_points;

    NibbleLayout(int64_t k, int64_t size, bool zero_points)
        : block_size(size), blocks(divide_up(k, size)), has_zero_points(zero_points) {}
    int64_t header_words() const { return (1 + has_zero_points) * kPanel; }
    int64_t block_words() const { return header_words() + block_size / 8 * kPanel; }
    int64_t panel_words() const { return blocks * block_words(); }
    int64_t bytes(int64_t n) const { return divide_up(n, kPanel) * panel_words() * 4; }
    Floats scales(const uint32_t *block) const { return load_bits<Floats>(block); }
    Floats zero_points(const uint32_t *block) const {
        return has_zero_points ? load_bits<Floats>(block + kPanel) : splat(8);
    }
};

struct ExpandedNibbles final : RightOperand {
    NibbleLayout layout;
    const uint32_t *data;

    ExpandedNibbles(NibbleLayout nibbles, const uint32_t *b)
        : RightOperand(TL_FLOAT32, false), layout(nibbles), data(b) {}

    Panels block(int64_t, Span depth, Span columns, void *buffer) const override {
        const int64_t height = round_up(depth.count, 8);
        for (int64_t n = 0; n < whole_panels(columns.count); n += kLanes) {
            const uint32_t *block = data + (columns.start + n) / kPanel * layout.panel_words() +
                                    depth.start / layout.block_size * layout.block_words() + n % kPanel;
            float *to = static_cast<float *>(buffer) + n / kPanel * kPanel * height + n % kPanel;
            for (int64_t k = 0, within = depth.start % layout.block_size; k < height; k += 8, within += 8) {
                if (within == layout.block_size) within = 0, block += layout.block_words();
                const Floats scale = layout.scales(block), zero = layout.zero_points(block);
                const Words words = load_bits<Words>(block + layout.header_words() + within / 8 * kPanel);
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++)
                    store(to + (k + i) * kPanel,
                          (to_floats(bit_cast<Ints>(words >> 4 * i & 15)) - zero) * scale);
            }
        }
        return {address_of(buffer), height * kPanel * 4, TL_FLOAT32};
    }
};

// Expanding to integers costs twice as much as to float32, which only this many rows repay.
constexpr int64_t kRowsForShorts = 32;

struct NarrowedNibbles final : ShortWeights {
    const ExpandedNibbles &nibbles;

    NarrowedNibbles(const ExpandedNibbles &source, const ShortLayout &of, tl_address scales)
        : ShortWeights(of, scales), nibbles(source) {
        is_packed = false;
    }

    Panels block(int64_t, Span depth, Span columns, void *buffer) const override {
        const int64_t panel_bytes = 2 * depth.count * kPanel;
        constexpr int64_t kPiece = 64; // stays in L1
        alignas(64) float wide[kPiece * kPanel];
        for (int64_t n = 0; n < columns.count; n += kPanel)
            for (int64_t k = 0; k < depth.count; k += kPiece) {
                const int64_t count = smaller(kPiece, depth.count - k), first = columns.start + n;
                const Span terms{smaller(depth.start + k, layout.channels),
                                 within(0, layout.channels - depth.start - k, count)};
                narrow_panel(address_of(buffer) + n / kPanel * panel_bytes + 2 * k * kPanel, scales(0),
                             nibbles.block(0, terms, {first, kPanel}, wide), first, terms, count);
            }
        return {address_of(buffer), panel_bytes, TL_INT16};
    }
};

// Nibbles are masked where they lie in a 16-bit half of their word, so x comes divided by the
// matching power of 16. The zero point is taken out once a block, through the block's sum of x.
template <int Width>
void stream_panels(const NibbleLayout &layout, const float *x, const float *block_sums, const uint32_t *block,
                   float *c) {
    constexpr int vectors = Width * kTileVectors;
    const int64_t panel_words = layout.panel_words();
    const auto vector = [=](const uint32_t *row, int v) TL_LAMBDA {
        return row + v / kTileVectors * panel_words + v % kTileVectors * kLanes;
    };
    fill(c, 0, vectors * kLanes);
    for (int64_t b = 0; b < layout.blocks; b++, block += layout.block_words()) {
        Floats sums[2][vectors] = {};
        for (int p = 0; p < Width; p++)
            __builtin_prefetch(at<char>(address_of(block + p * panel_words) + 1024));
        for (const uint32_t *row = block + layout.header_words(); row < block + layout.block_words();
             row += kPanel, x += 8) {
            for (int p = 0; p < Width; p++)
                for (int line = 0; line < 4 * kPanel; line += 64)
                    __builtin_prefetch(at<char>(address_of(row + p * panel_words) + 1024 + line));
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++) {
                const Words words = load_bits<Words>(vector(row, v));
#pragma GCC unroll 8
                for (int i = 0; i < 8; i++) {
                    const Words nibble = (i < 4 ? words : words >> 16) & 15u << 4 * (i % 4);
                    sums[i % 2][v] = fma(to_floats(bit_cast<Ints>(nibble)), splat(x[i]), sums[i % 2][v]);
                }
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++) {
            const Floats centred =
                fma(layout.zero_points(vector(block, v)), splat(-block_sums[b]), sums[0][v] + sums[1][v]);
            store(c + v * kLanes, fma(centred, layout.scales(vector(block, v)), load(c + v * kLanes)));
        }
    }
}

void stream_rows(const NibbleLayout &layout, const ProductShape &shape, const LeftOperand &left,
                 int64_t batch, const uint32_t *b, const Epilogue &epilogue) {
    const int64_t depth = layout.blocks * layout.block_size, panels = divide_up(shape.n, kPanel);
    Scratch<float> x(shape.m * depth), block_sums(shape.m * layout.blocks);
    read_all_rows(x, depth, left, batch, shape);
    for (int64_t block = 0; block < shape.m * layout.blocks; block++) {
        constexpr float factors[] = {1, 0x1p-4f, 0x1p-8f, 0x1p-12f};
        float sums[4] = {}, *values = x + block * layout.block_size;
        for (int64_t k = 0; k < layout.block_size; k += 4)
            for (int i = 0; i < 4; i++) sums[i] += values[k + i], values[k + i] *= factors[i];
        block_sums[block] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    // Each panel of a pass walks its own run of neighbouring panels' memory.
    parallel_ranges(
        divide_up(panels, kStreamedPanels), depth * kPanel * shape.m, [&](int64_t begin, int64_t end) {
            for (int64_t p = begin * kStreamedPanels; p < end * kStreamedPanels; p += kStreamedPanels) {
                constexpr int width = kStreamedPanels * kPanel;
                const auto stream =
                    p + kStreamedPanels <= panels ? stream_panels<kStreamedPanels> : stream_panels<1>;
                float sums[kMaxStreamedRows * width];
                for (int64_t row = 0; row < shape.m; row++)
                    stream(layout, x + row * depth, block_sums + row * layout.blocks,
                           b + p * layout.panel_words(), sums + row * width);
                epilogue.finish(batch * shape.m, p * kPanel, shape.m, smaller(width, shape.n - p * kPanel),
                                sums, width);
            }
        });
}

} // namespace

void multiply_nibbles(const tl_gemm_plan &plan, const ProductShape &shape, const LeftOperand &left,
                      tl_address b, const Epilogue &epilogue) {
    const NibbleLayout layout(plan.k, plan.block_size, plan.has_zero_points);
    const ExpandedNibbles expanded(layout, at<uint32_t>(b));
    if (plan.b_storage == TL_SCALED_NIBBLES && shape.m >= kRowsForShorts)
        return multiply_shorts(
            shape, left, NarrowedNibbles(expanded, {plan.k, plan.n, 1}, b + layout.bytes(plan.n)), epilogue);
    if (shape.m > kMaxStreamedRows) return multiply(shape, left, expanded, epilogue);
    for (int64_t batch = 0; batch < shape.batches; batch++)
        stream_rows(layout, shape, left, batch, at<uint32_t>(b), epilogue);
}

int64_t packed_nibble_bytes(int64_t k, int64_t n, int64_t block_size, int has_zero_points) {
    return NibbleLayout(k, block_size, has_zero_points).bytes(n);
}

int64_t nibble_scale_bytes(int64_t k, int64_t n) { return ShortLayout(k, n, 1).scale_bytes(); }

int scale_nibbles(int64_t k, int64_t n, int64_t block_size, int has_zero_points, tl_address packed,
                  int32_t *verdict) {
    const NibbleLayout layout(k, block_size, has_zero_points);
    *verdict =
        choose_scales({k, n, 1}, ExpandedNibbles(layout, at<uint32_t>(packed)), packed + layout.bytes(n))
            .verdict;
    return TL_OK;
}

int pack_nibbles(int64_t k, int64_t n, int64_t block_size, tl_address out, tl_address nibbles,
                 tl_address scales, tl_address zero_points) {
    const NibbleLayout layout(k, block_size, zero_points != 0);
    const int64_t words = block_size / 8;
    parallel_ranges(divide_up(n, kPanel), k * kPanel, [&](int64_t begin, int64_t end) {
        for (int64_t column = begin * kPanel; column < end * kPanel; column++) {
            uint32_t *to = at<uint32_t>(out) + column / kPanel * layout.panel_words() + column % kPanel;
            const auto put = [&](tl_address source, int64_t index) {
                *to = column < n ? load_bits<uint32_t>(at<char>(source + 4 * index)) : 0;
                to += kPanel;
            };
            for (int64_t block = column * layout.blocks; block < (column + 1) * layout.blocks; block++) {
                put(scales, block);
                if (zero_points) put(zero_points, block);
                for (int64_t word = 0; word < words; word++) put(nibbles, block * words + word);
            }
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET
