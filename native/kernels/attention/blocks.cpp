#include "kernels/attention/blocks.h"

namespace tl::TL_TARGET {

HeadBlocks::HeadBlocks(const tl_attention_plan &plan, bool are_keys, tl_address data)
    : plan_(plan), are_keys_(are_keys), heads_(are_keys ? plan.key : plan.value), data_(data),
      width_(are_keys ? plan.depth : plan.value_depth), per_head_(divide_up(plan.keys, kKeyBlock)),
      short_blocks_(plan.uses_shorts && width_ > 0 && width_ <= kLongestRun
                        ? plan.batches * plan.key_heads * per_head_
                        : 0),
      short_bytes_(short_blocks_ ? layout_of(smaller(kKeyBlock, plan.keys)).bytes() : 0),
      suits_(short_blocks_), shorts_(short_blocks_ * short_bytes_) {
    parallel_ranges(short_blocks_, 2 * short_bytes_, [&](int64_t begin, int64_t end) {
        for (int64_t number = begin; number < end; number++) pack_shorts(number);
    });
}

int64_t HeadBlocks::float_bytes() const {
    return smaller(kKeyBlock, whole_panels(plan_.keys)) * whole_panels(width_) * size_of(heads_.dtype);
}

Panels HeadBlocks::pack_floats(void *buffer, BlockPlace place, int64_t keys) const {
    const tl_address corner = locate(heads_, data_, place.batch, place.head, place.first_key);
    const int64_t size = size_of(heads_.dtype);
    return are_keys_ ? pack_panels(buffer, heads_.dtype, corner, size, heads_.row_stride, width_, keys)
                     : pack_panels(buffer, heads_.dtype, corner, heads_.row_stride, size, keys, width_);
}

void HeadBlocks::pack_shorts(int64_t number) {
    const int64_t unit = number / per_head_;
    const BlockPlace place{unit / plan_.key_heads, unit % plan_.key_heads, number % per_head_ * kKeyBlock};
    const ShortLayout layout = layout_of(size_of_block(place));
    Scratch<char> buffer(float_bytes());
    const PackedMatrices matrix(heads_.dtype, pack_floats(buffer, place, size_of_block(place)).data,
                                layout.channels, 0);
    const tl_address packed = address_of(shorts_ + number * short_bytes_);
    const Survey survey = choose_scales(layout, matrix, packed);
    // Values may share an offset, since the rounding errors of dithered probabilities do not add up.
    const bool is_dense = survey.verdict == TL_SUITS || (survey.verdict == TL_ONE_SIGNED && !are_keys_);
    // A softmax or a mask may pick out any one key, so each has to stay as precise as a half is on average.
    // Keys get half of that, since their factors make the queries err as much again.
    suits_[number] =
        is_dense && (are_keys_ ? survey.column_error < 0x1p-13f : survey.channel_error < 0x1p-12f);
    if (suits_[number]) narrow_matrix(layout, matrix, packed);
}

// False, with nothing done, if the block or the strip does not suit integers.
bool HeadBlocks::Reader::multiply_shorts(const StripProduct<float> &product) const {
    if (!shorts_.data) return false;
    const ShortScales scales = shorts_.scales(0);
    constexpr int64_t stride = kLongestRun + 32;
    alignas(64) int16_t integers[kTileRows * stride];
    float units[kTileRows];
    ShortStrip strip;
    strip.rows = static_cast<int>(product.rows), strip.run_count = 1,
    strip.run_length = round_up(product.depth, 8);
    const ShortRun run = strip.runs[0] = {integers, stride, units, 1};
    if (!(blocks_.are_keys_
              ? scale_run(run, product.a, product.rows, product.depth, scales.factors)
              : scale_probabilities(run, product.a, product.rows, product.depth, scales.factors)))
        return false;
    ShortKernel *const micro_kernel = active_short_kernel();
    const Panels panels = shorts_.ShortWeights::block(0, {}, {}, nullptr);
    ShortPanel panel{at<int16_t>(panels.data), scales.units,       product.columns, product.c,
                     product.c_stride,         product.accumulate, panels.data,     0};
    for (; panel.columns > 0; panel.columns -= kPanel) {
        micro_kernel(strip, panel);
        panel.data += panels.stride / 2, panel.units += kPanel, panel.sums += kPanel;
    }
    return true;
}

HeadBlocks::Reader::Reader(const HeadBlocks &blocks, int64_t rows)
    : blocks_(blocks), widens_(blocks.heads_.dtype == TL_FLOAT16 && widens_once(rows)),
      buffer_(blocks.float_bytes()), widened_(widens_ ? 2 * blocks.float_bytes() : 0), shorts_({1, 1, 1}, 0) {
}

void HeadBlocks::Reader::move_to(BlockPlace place, int64_t visible) {
    place_ = place, visible_ = visible, panels_ = {};
    const int64_t number = blocks_.number_of(place);
    shorts_.data = blocks_.short_blocks_ && blocks_.suits_[number]
                       ? address_of(blocks_.shorts_ + number * blocks_.short_bytes_)
                       : 0;
    if (shorts_.data) shorts_.layout = blocks_.layout_of(blocks_.size_of_block(place));
}

void HeadBlocks::Reader::multiply(Strip rows, int64_t height, int64_t keys, float *sums, int64_t sums_stride,
                                  bool accumulate) {
    const int64_t width = blocks_.width_;
    StripProduct<float> product{height,
                                blocks_.are_keys_ ? keys : width,
                                blocks_.are_keys_ ? width : keys,
                                rows,
                                {},
                                sums,
                                sums_stride,
                                accumulate};
    if (multiply_shorts(product)) return;
    if (has_few_queries(blocks_.plan_)) return multiply_in_place(product);
    if (!panels_.data) {
        panels_ = blocks_.pack_floats(buffer_, place_, visible_);
        if (widens_) {
            const int64_t count =
                divide_up(blocks_.are_keys_ ? visible_ : width, kPanel) * panels_.stride / 2;
            convert(at<float>(address_of(widened_)), at<Half>(panels_.data), count);
            panels_ = {address_of(widened_), 2 * panels_.stride, TL_FLOAT32};
        }
    }
    product.b = panels_;
    multiply_strip(product);
}

} // namespace tl::TL_TARGET
