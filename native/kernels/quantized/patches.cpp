// A quantized convolution as a product for each group, whose left rows are gathered a strip at a time.
// Σ(a - za)(b - zb) = Σab - za Σ(b - zb) - zb Σa, all modulo 2^32.
#include "kernels/gemm/driver.h"
#include "kernels/gemm/integer_tile.h"
#include "kernels/quantized/bounded_weights.h"
#include "kernels/quantized/conv.h"
#include "runtime/lookahead.h"

namespace tl::TL_TARGET {
namespace {

struct PanelNotes {
    uint32_t sums[kPanel], zeros[kPanel]; // of the weights as they are stored
    bool is_bounded;                      // as all panels are, or none
    PanelBounds bounds;
};

// All groups' panels, then the notes on each, and then any remainders.
struct PackedFilters {
    tl_address start;
    int64_t depth, group_panels, count;

    PackedFilters(tl_address address, int64_t k, int64_t filters, int64_t groups)
        : start(address), depth(round_up(k, 8)), group_panels(divide_up(filters / groups, kPanel)),
          count(groups * group_panels) {}

    int8_t *panel(int64_t number) const { return at<int8_t>(start + number * depth * kPanel); }
    PanelNotes &notes(int64_t number) const { return at<PanelNotes>(address_of(panel(count)))[number]; }
    Remainder *remainders() const { return at<Remainder>(start + bytes(0)); }

    int64_t bytes(int64_t remainders) const {
        return count * (depth * kPanel + sizeof(PanelNotes)) + remainders * sizeof(Remainder);
    }
};

// Makes patches of unsigned levels. Padding is the zero point, which stands for 0.
class PatchReader {
  public:
    explicit PatchReader(const QuantizedConv &conv)
        : window_(conv.plan.window), in_(conv.in),
          size_(window_.images * volume(window_.input) * window_.channels),
          channels_(window_.channels / conv.plan.groups),
          run_taps_(conv.plan.groups == 1 && window_.dilation[2] == 1 ? window_.kernel[2] : 1),
          flip_(conv.in_flip * kEveryByte), zero_(conv.in_zero * kEveryByte) {
        is_pointwise = conv.plan.groups == 1;
        for (int d = 0; d < 3; d++)
            is_pointwise &=
                window_.kernel[d] == 1 && window_.stride[d] == 1 && window_.output[d] == window_.input[d];
    }

    bool is_pointwise;

    // Writes up to a block past the end of each row.
    void read(uint8_t *to, int64_t stride, int64_t group, Span rows) const {
        const PatchReader self = *this; // which no store of bytes can change
        if (is_pointwise) {
            for (int64_t r = 0; r < rows.count; r++)
                self.copy(to + r * stride, (rows.start + r) * self.channels_, self.channels_);
            return;
        }
        Pixel pixel(window_, rows.start);
        for (int64_t r = 0, length; r < rows.count; r += length, pixel.advance(window_, length)) {
            length = within(1, pixel.inner_run(window_), rows.count - r);
            self.read_alike(to + r * stride, stride, group, pixel, length);
        }
    }

  private:
    // Neighbours along a row, which meet the same padding.
    TL_LAMBDA void read_alike(uint8_t *to, int64_t stride, int64_t group, const Pixel &pixel,
                              int64_t count) const {
        const tl_window &w = window_;
        const int64_t run = run_taps_ * channels_, step = w.stride[2] * w.channels;
        for (int64_t i = 0, z = pixel.origin(w, 0); i < w.kernel[0]; i++, z += w.dilation[0])
            for (int64_t j = 0, y = pixel.origin(w, 1); j < w.kernel[1]; j++, y += w.dilation[1])
                for (int64_t k = 0, x = pixel.origin(w, 2); k < w.kernel[2];
                     k += run_taps_, x += w.dilation[2], to += run) {
                    const bool has_row = inside(z, w.input[0]) && inside(y, w.input[1]);
                    const int64_t begin = larger(0, -x), end = smaller(run_taps_, w.input[2] - x);
                    if (!has_row || begin >= end) {
                        for (int64_t r = 0; r < count; r++) pad(to + r * stride, run);
                        continue;
                    }
                    const int64_t from =
                        input_pixel(w, pixel.image, z, y, x + begin) * w.channels + group * channels_;
                    const int64_t before = begin * channels_, after = end * channels_;
                    if (before) pad(to, before);
                    for (int64_t r = 0; r < count; r++)
                        copy(to + r * stride + before, from + r * step, after - before);
                    if (after < run) pad(to + after, run - after);
                }
    }

    TL_LAMBDA void pad(uint8_t *to, int64_t count) const {
        for (int64_t i = 0; i < count; i += kBlock) store_block(to + i, Words{} + zero_, kBlock);
    }

    TL_LAMBDA void copy(uint8_t *to, int64_t from, int64_t count) const {
        if (__builtin_expect(from + count + kBlock > size_, 0))
            for (int64_t i = 0; i < count; i++) to[i] = in_[from + i] ^ flip_;
        else
            for (int64_t i = 0; i < count; i += kBlock)
                store_block(to + i, load_bits<Words>(in_ + from + i) ^ flip_, kBlock);
    }

    const tl_window &window_;
    const uint8_t *in_;
    int64_t size_, channels_;
    int64_t run_taps_; // taps along a row that are neighbours in memory, and so are copied as one run
    uint32_t flip_, zero_;
};

// The whole depth is one pass, since the sums are integers.
class PatchKernel {
  public:
    PatchKernel(const QuantizedConv &conv, const ProductShape &shape)
        : conv_(conv), shape_(shape), patches_(conv),
          weights_(conv.weights, shape.k, conv.plan.filters, shape.batches),
          terms_(weights_.count * kTileVectors) {
        const int height = !is_bounded_                      ? kTileRows
                           : shape.m < 1024 || shape.k > 512 ? 2 * kTileRows
                                                             : kTallest;
        const int64_t depth = weights_.depth;
        format = {{height, kPanel},
                  depth,
                  larger(depth, 1),
                  {rows_in_level2(), block_columns(depth), true},
                  (is_bounded_ ? 1 : 5) * stride_,
                  0};
        for (int64_t p = 0; p < weights_.count; p++) {
            const PanelNotes &notes = weights_.notes(p);
            for (int v = 0; v < kTileVectors; v++) {
                const Words zeros = load_bits<Words>(notes.zeros + v * kLanes);
                const int64_t column = p % weights_.group_panels * kPanel + v * kLanes;
                has_weight_zeros_ |= any(zeros != 0);
                const Words centred =
                    load_bits<Words>(notes.sums + v * kLanes) - zeros * static_cast<uint32_t>(shape.k);
                terms_[p * kTileVectors + v] =
                    conv.terms(p / weights_.group_panels * shape.n + column, 1, shape.n - column,
                               is_bounded_ ? centred * conv.in_zero : Words{});
            }
        }
    }

    static constexpr int kTallest = 4 * kTileRows;
    KernelFormat format;

    struct PatchStrip {
        StripOf<uint8_t> levels;
        IntegerStrip stored; // unless the weights are bounded
        uint32_t row_sums[kTallest];
    };

    Panels stored(int64_t group, Span, Span columns) const {
        return {address_of(weights_.panel(first_panel(group, columns))), weights_.depth * kPanel, TL_INT8};
    }

    Panels pack_right(int64_t group, Span terms, Span columns, void *) const {
        return stored(group, terms, columns);
    }

    PatchStrip pack_left(const Step &step, void *buffer) const {
        const int64_t k = shape_.k, rows = step.rows.count;
        uint8_t *const room = static_cast<uint8_t *>(buffer);
        PatchStrip strip{};
        strip.levels = {conv_.in + step.rows.start * k, k};
        if (!patches_.is_pointwise || (is_bounded_ && (conv_.in_flip || k % 8))) {
            strip.levels = {room, stride_};
            patches_.read(room, stride_, step.batch, step.rows);
        }
        if (is_bounded_) {
            for (int64_t r = 0; has_weight_zeros_ && r < rows; r++) {
                uint32_t sum = 0;
                for (int64_t i = 0; i < k; i++) sum += strip.levels.data[r * strip.levels.stride + i];
                strip.row_sums[r] = sum;
            }
            return strip;
        }
        // An IntegerKernel reads rows with no gaps, and takes the zero point out of their sums.
        const bool is_copy = strip.levels.data == room;
        for (int64_t r = 1; is_copy && r < rows; r++) __builtin_memmove(room + r * k, room + r * stride_, k);
        strip.stored = {static_cast<int>(rows), k, stride_, address_of(room + rows * stride_)};
        instructions_.read_strip(strip.stored,
                                 {strip.levels.data, is_copy ? uint8_t{0} : conv_.in_flip, conv_.in_zero},
                                 has_weight_zeros_ ? strip.row_sums : nullptr);
        return strip;
    }

    void multiply(const PatchStrip &strip, const Step &step) const {
        const Prefetch ahead = prefetch_for(step, 4 * kPanel);
        const int64_t first = first_panel(step.batch, step.columns), rows = step.rows.count;
        alignas(64) int32_t sums[kTallest * kPanel];
        for (int64_t p = 0; p * kPanel < step.columns.count; p++) {
            const PanelNotes &notes = weights_.notes(first + p);
            const int8_t *panel = weights_.panel(first + p);
            FilterTerms terms[kTileVectors];
            for (int v = 0; v < kTileVectors; v++) terms[v] = terms_[(first + p) * kTileVectors + v];
            if (!is_bounded_) {
                instructions_.multiply(strip.stored, panel, sums, ahead.data + p * ahead.stride, ahead.step);
                for (int v = 0; v < kTileVectors; v++)
                    terms[v].offset -= strip.stored.zero * load_bits<Words>(notes.sums + v * kLanes);
            } else if constexpr (kMayBoundWeights) {
                multiply_bounded(strip.levels, rows,
                                 {panel, weights_.depth, notes.bounds, weights_.remainders()}, sums,
                                 ahead.data + p * ahead.stride, ahead.step);
            }
            for (int64_t r = 0; has_weight_zeros_ && r < rows; r++)
                for (int i = 0; i < kPanel; i += kLanes) {
                    const Words excess = strip.row_sums[r] * load_bits<Words>(notes.zeros + i);
                    store(sums + r * kPanel + i,
                          bit_cast<Ints>(load_bits<Words>(sums + r * kPanel + i) - excess));
                }
            finish(sums, terms, step.to->row * conv_.plan.filters + step.to->column + p * kPanel, rows,
                   smaller(kPanel, step.columns.count - p * kPanel));
        }
    }

  private:
    int64_t first_panel(int64_t group, Span columns) const {
        return group * weights_.group_panels + columns.start / kPanel;
    }

    TL_LAMBDA void finish(const int32_t *sums, const FilterTerms (&terms)[kTileVectors], int64_t corner,
                          int64_t rows, int64_t columns) const {
        const int64_t stride = conv_.plan.filters;
        const int dtype = conv_.plan.out_dtype;
        if (dtype == TL_INT32 || dtype == TL_FLOAT32) {
            for (int64_t r = 0; r < rows; r++)
#pragma GCC unroll 4
                for (int v = 0; v < kTileVectors; v++) {
                    const Ints sum = terms[v].exact(load_bits<Words>(sums + r * kPanel + v * kLanes));
                    const Ints bits = dtype == TL_INT32 ? sum : bit_cast<Ints>(terms[v].scaled(sum));
                    if (v * kLanes < columns)
                        store_some(at<int32_t>(conv_.out) + corner + r * stride + v * kLanes, bits,
                                   columns - v * kLanes);
                }
            return;
        }
        const Rounding rounding = rounding_;
        const auto finish_rows = [&](uint8_t *to, int64_t to_stride) TL_LAMBDA {
            for (int64_t r = 0; r < rows; r += 2) {
                const int64_t next = smaller(r + 1, rows - 1);
                Floats scaled[2 * kTileVectors];
#pragma GCC unroll 8
                for (int i = 0; i < 2 * kTileVectors; i++) {
                    const int v = i % kTileVectors;
                    const Words sum =
                        load_bits<Words>(sums + (i < kTileVectors ? r : next) * kPanel + v * kLanes);
                    scaled[i] = terms[v].scaled(terms[v].exact(sum));
                }
                rounding.store_rows(to + r * to_stride, to + next * to_stride, scaled);
            }
        };
        uint8_t *const out = at<uint8_t>(conv_.out) + corner;
        if (columns == kPanel) return finish_rows(out, stride);
        uint8_t levels[(kTallest + 1) * kPanel];
        finish_rows(levels, kPanel);
        for (int64_t r = 0; r < rows; r++) copy_few<kPanel>(out + r * stride, levels + r * kPanel, columns);
    }

    const QuantizedConv &conv_;
    const ProductShape &shape_;
    const IntegerKernel &instructions_ = active_integer_kernel();
    const PatchReader patches_;
    const PackedFilters weights_;
    const bool is_bounded_ = weights_.notes(0).is_bounded;
    const int64_t stride_ = round_up(shape_.k + kBlock, 64) | 64;
    const Rounding rounding_{conv_.out_levels};
    Scratch<FilterTerms> terms_;
    bool has_weight_zeros_ = false;
};

void pack_filters(const tl_pack_quantized_plan &plan, const PackedFilters &packed, const uint8_t *weights,
                  const int32_t *zeros, bool is_bounded) {
    const IntegerKernel &instructions = active_integer_kernel();
    const auto pack = is_bounded ? pack_panel<4, int8_t> : instructions.pack_panel;
    const int stored_dtype = is_bounded ? TL_INT8 : instructions.weight_dtype;
    const int32_t shift = flip_of(plan.dtype) - flip_of(stored_dtype);
    const int64_t n = plan.filters / plan.groups;
    parallel_ranges(packed.count, 4 * packed.depth * kPanel, [&](int64_t begin, int64_t end) {
        for (int64_t p = begin; p < end; p++) {
            const int64_t column = p % packed.group_panels * kPanel,
                          first = p / packed.group_panels * n + column;
            PanelNotes &notes = packed.notes(p) = {{}, {}, is_bounded, {}};
            __builtin_memset(packed.panel(p), 0, packed.depth * kPanel);
            pack(packed.panel(p), notes.sums, address_of(weights + first * plan.depth), 1, plan.depth,
                 plan.depth, n - column, shift ? 0x80 : 0);
            for (int i = 0; i < smaller(kPanel, n - column); i++) notes.zeros[i] = zeros[first + i] + shift;
        }
    });
}

} // namespace

int64_t pack_for_patches(const tl_pack_quantized_plan &plan, tl_address out, const uint8_t *weights,
                         const int32_t *zeros) {
    const PackedFilters packed(out, plan.depth, plan.filters, plan.groups);
    if constexpr (kMayBoundWeights)
        if (bounds_weights()) {
            // Past this many remainders, the target's IntegerKernel is the faster.
            const int64_t limit = packed.count * kTileVectors * (packed.depth / 10 + 3);
            if (!out) return packed.bytes(limit + most_remainders(packed.depth));
            pack_filters(plan, packed, weights, zeros, true);
            int64_t remainders = 0;
            for (int64_t p = 0; p < packed.count && remainders <= limit; p++)
                packed.notes(p).bounds =
                    bound_panel(packed.panel(p), packed.depth, packed.remainders(), remainders);
            if (remainders <= limit) return packed.bytes(remainders);
        }
    if (out) pack_filters(plan, packed, weights, zeros, false);
    return packed.bytes(0);
}

void convolve_quantized_patches(const QuantizedConv &conv) {
    const tl_quantized_conv_plan &plan = conv.plan;
    const tl_window &window = plan.window;
    const ProductShape shape{plan.groups, window.images * volume(window.output), plan.filters / plan.groups,
                             volume(window.kernel) * (window.channels / plan.groups), true};
    const Epilogue unused({TL_FLOAT32, 0, 0, 0, -1, 0, 0, 0, 0}, 0, 0, 0, 0, 0); // the kernel has its own
    run_product(shape, PatchKernel(conv, shape), unused);
    note_streamed(conv.weights, PackedFilters(0, shape.k, plan.filters, plan.groups).bytes(0));
}

} // namespace tl::TL_TARGET
