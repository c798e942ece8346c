// Attention's two products, of a strip of queries with one block of keys and of its scores with their values.
#pragma once

#include "kernels/gemm/short_rows.h"

namespace tl::TL_TARGET {

constexpr int64_t kKeyBlock = kLongestRun / kPanel * kPanel;

TL_INLINE tl_address locate(const tl_heads &layout, tl_address base, int64_t batch, int64_t head,
                            int64_t row) {
    return base + batch * layout.batch_stride + head * layout.head_stride + row * layout.row_stride;
}

// As in decoding, where the time goes into reading the cache.
TL_INLINE bool has_few_queries(const tl_attention_plan &plan) {
    return plan.heads / plan.key_heads * plan.queries <= 8;
}

struct BlockPlace {
    int64_t batch, head, first_key;
};

// The keys, as [depth, keys] matrices, or the values, as [keys, value depth] ones.
class HeadBlocks {
  public:
    // If the plan uses shorts, this packs every block that suits them, once for all tasks.
    HeadBlocks(const tl_attention_plan &plan, bool are_keys, tl_address data);

    // One task's view of the block that it is working on.
    class Reader {
      public:
        Reader(const HeadBlocks &blocks, int64_t rows);

        // Only the first `visible` keys will be used.
        void move_to(BlockPlace place, int64_t visible);
        // sums (+)= rows times the block's first `keys` keys.
        void multiply(Strip rows, int64_t height, int64_t keys, float *sums, int64_t sums_stride,
                      bool accumulate);

      private:
        bool multiply_shorts(const StripProduct<float> &product) const;
        void multiply_in_place(const StripProduct<float> &product) const;

        const HeadBlocks &blocks_;
        bool widens_;
        Scratch<char> buffer_, widened_;
        BlockPlace place_;
        int64_t visible_;
        ShortWeights shorts_; // with no data if the block has none
        Panels panels_;       // packed when first needed
    };

  private:
    ShortLayout layout_of(int64_t keys) const {
        return {are_keys_ ? width_ : keys, are_keys_ ? keys : width_, 1};
    }
    int64_t size_of_block(BlockPlace place) const { return smaller(kKeyBlock, plan_.keys - place.first_key); }
    int64_t number_of(BlockPlace place) const {
        return (place.batch * plan_.key_heads + place.head) * per_head_ + place.first_key / kKeyBlock;
    }
    int64_t float_bytes() const;
    Panels pack_floats(void *buffer, BlockPlace place, int64_t keys) const;
    void pack_shorts(int64_t number);

    const tl_attention_plan &plan_;
    bool are_keys_;
    const tl_heads &heads_;
    tl_address data_;
    int64_t width_, per_head_, short_blocks_, short_bytes_;
    Scratch<bool> suits_;
    Scratch<char> shorts_;
};

} // namespace tl::TL_TARGET
