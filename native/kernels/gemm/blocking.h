// How a product is cut into passes and tasks. A task owns whole outputs, and the depth is cut by its length
// alone, so no cut that depends on the thread count can change a result.
#pragma once

#include "kernels/gemm/micro_kernel.h"
#include "kernels/taper.h"
#include "runtime/cpu.h"

namespace tl::TL_TARGET {

struct ProductShape {
    int64_t batches, m, n, k;
    bool side_by_side; // batches fill columns of the output, as a convolution's groups do, not rows
};

// ---- What the caches hold.

TL_INLINE int64_t within(int64_t low, int64_t x, int64_t high) { return larger(low, smaller(x, high)); }

// A strip of the left operand stays in L1, of which it leaves most to the panels that stream past.
TL_INLINE int64_t depth_in_level1(int64_t term_bytes) {
    return within(256, cache_sizes().level1 * 9 / 32 / (4 * kTileRows) / 16 * 16, 384) * 4 / term_bytes;
}

// A block of weights stays in L2, beside the block that is being fetched.
TL_INLINE int64_t weight_bytes_in_level2() {
    return within(256 << 10, cache_sizes().level2, 2 << 20) * 3 / 8;
}

// So do a block's partial sums, from one pass to the next.
constexpr int64_t kMaxBlockColumns = 512;
TL_INLINE int64_t rows_in_level2() { return cache_sizes().level2 < (512 << 10) ? 144 : 264; }

// A product of one pass has no partial sums, and taller blocks read the weights less often.
TL_INLINE int64_t block_rows(int64_t k, int64_t depth_step) {
    return rows_in_level2() * (k <= depth_step ? 4 : 1);
}

TL_INLINE int64_t block_columns(int64_t column_bytes) {
    return smaller(weight_bytes_in_level2() / larger(column_bytes, 1), kMaxBlockColumns);
}

// Passes of equal length, in whole grains: a short last one would be mostly overhead.
TL_INLINE int64_t even_depth_step(int64_t k, int64_t longest, int64_t grain) {
    const int64_t grains = divide_up(larger(k, 1), grain);
    return divide_up(grains, divide_up(grains, larger(longest / grain, 1))) * grain;
}

// Where widening is not cheap, a block of half weights that serves several strips is widened just once.
TL_INLINE bool widens_once(int64_t rows) {
    return rows >= 3 * kTileRows && (!kWidensCheaply || (cpu_features() & kCostlyWidening));
}

// ---- Tasks.

struct Tile {
    int rows = kTileRows, columns = kPanel;
};

struct BlockLimits {
    int64_t rows, columns;
    bool prefers_rows = false;  // a strip costs so much to pack that threads should not each pack it
    bool packs_weights = false; // as every task does anew, however few its rows
};

struct Block {
    int64_t batch, row, rows, column, columns;
};

class Blocking {
  public:
    Blocking(const ProductShape &shape, Tile tile, BlockLimits limits)
        : shape_(shape), tile_(tile), strips_(divide_up(shape.m, tile.rows)),
          panels_(divide_up(shape.n, tile.columns)),
          down_(divide_up(strips_, larger(1, limits.rows / tile.rows))),
          across_(divide_up(panels_, larger(1, limits.columns / tile.columns))),
          threads_(work() < 2 * kTaskWork ? 1 : thread_count()) {
        const bool keeps_rows = has_small_weights() || (limits.prefers_rows && strips_ >= 8 * threads_);
        rows_outermost_ = keeps_rows || shape.m > shape.n;
        if (keeps_rows && shape.batches == 1) down_ = smaller(round_up(down_, threads_), strips_);
        while (threads_ > 1 && work() > kTaskWork * blocks() && (has_too_few_tasks() || is_lopsided())) {
            const bool taller_than_wide = has_small_weights() || shape.m * across_ > shape.n * down_;
            if (down_ < strips_ && (taller_than_wide || across_ == panels_)) down_++;
            else if (across_ < panels_) across_++;
            else break;
        }
        taper_ = {blocks(), threads_, strips_ / down_,
                  limits.packs_weights ? 0 : work() / blocks() / (8 * kTaskWork)};
    }

    int64_t count() const { return taper_.count(); }
    bool shares_rows() const { return across_ > 1; }

    // Neighbouring tasks share their part of the larger operand, so that one thread reads it.
    Block operator[](int64_t task) const {
        const int64_t block = taper_.block_of(task), place = block % (down_ * across_);
        const int64_t i = rows_outermost_ ? place / across_ : place % down_;
        const int64_t j = rows_outermost_ ? place % across_ : place / down_;
        int64_t first_strip = strips_ * i / down_, end_strip = strips_ * (i + 1) / down_;
        taper_.narrow(task, first_strip, end_strip);
        const int64_t row = first_strip * tile_.rows, column = panels_ * j / across_ * tile_.columns;
        return {block / (down_ * across_), row, smaller(shape_.m, end_strip * tile_.rows) - row, column,
                smaller(shape_.n, panels_ * (j + 1) / across_ * tile_.columns) - column};
    }

    template <class Body> void run(const Body &body) const {
        if (threads_ > 1) return parallel_for(count(), body);
        for (int64_t task = 0; task < count(); task++) body(task);
    }

  private:
    // The multiply-adds that repay handing a task to another thread.
    static constexpr double kTaskWork = 1 << 17;

    int64_t blocks() const { return shape_.batches * down_ * across_; }

    // Reading a weight or writing an output counts as a few multiply-adds.
    double work() const {
        return static_cast<double>(shape_.batches) * (shape_.m + 4) * shape_.n * (shape_.k + 8);
    }

    // Every thread can afford to read them, and one that keeps its rows from layer to layer finds those in
    // its own cache.
    bool has_small_weights() const { return shape_.n * shape_.k <= (160 << 10) && strips_ >= 4 * threads_; }

    // In a long product, spare tasks let a fast thread relieve a slow one.
    bool has_too_few_tasks() const {
        return blocks() < threads_ * (work() > 512 * kTaskWork * threads_ ? 2 : 1);
    }

    // With few tasks a thread, a remainder leaves the other threads idle for too long.
    bool is_lopsided() const { return blocks() < 8 * threads_ && blocks() % threads_ != 0; }

    ProductShape shape_;
    Tile tile_;
    int64_t strips_, panels_, down_, across_, threads_;
    bool rows_outermost_;
    Taper taper_{0, 1, 0, 0};
};

} // namespace tl::TL_TARGET
