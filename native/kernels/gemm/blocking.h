// How a product is cut into tasks. A task owns whole outputs, and the depth is cut by its length
// alone, so no cut that depends on the thread count can change a result.
#pragma once

#include "kernels/gemm/micro_kernel.h"
#include "runtime/cpu.h"

namespace tl::TL_TARGET {

struct BlockSizes {
    int64_t depth;       // a strip of the left operand stays in L1
    int64_t right_bytes; // a block of the right operand stays in L2
    int64_t rows;        // and so do the block's partial sums
    int64_t columns;
};

// The shares of each cache were tuned with AVX2 on a Zen 3.
constexpr BlockSizes block_sizes_for(CacheSizes caches) {
    const auto within = [](int64_t low, int64_t x, int64_t high) TL_LAMBDA {
        return x < low ? low : x > high ? high : x;
    };
    const int64_t level2 = within(256 << 10, caches.level2, 2 << 20);
    return {within(256, caches.level1 * 9 / 32 / (4 * kTileRows) / 16 * 16, 384), level2 * 3 / 8,
            level2 < (512 << 10) ? 144 : 264, 512};
}

TL_INLINE BlockSizes block_sizes() { return block_sizes_for(cache_sizes()); }

struct Block {
    int64_t batch, row, rows, column, columns;
};

class Blocking {
  public:
    // With `prefers_rows`, tall products are shared out by rows whatever the size of the weights.
    Blocking(int64_t batches, int64_t m, int64_t n, int64_t k, int64_t max_rows, int64_t max_columns,
             bool prefers_rows = false)
        : batches_(batches), m_(m), n_(n), strips_(divide_up(m, kTileRows)), panels_(divide_up(n, kPanel)),
          down_(divide_up(strips_, larger(1, max_rows / kTileRows))),
          across_(divide_up(panels_, larger(1, max_columns / kPanel))) {
        constexpr int64_t kSmallWeights = 160 << 10;
        constexpr double kTaskWork = 1 << 17; // multiply-adds; reading a weight counts as a few
        const double work = static_cast<double>(batches) * (m + 4) * n * (k + 8);
        const int64_t threads = work < 2 * kTaskWork ? 1 : thread_count();
        serial_ = threads == 1;
        // Small weights are cheap for every thread to read, and a thread that keeps its rows from one layer
        // to the next finds them in its own cache.
        const bool is_small = n * k <= kSmallWeights && strips_ >= 4 * threads;
        const bool keeps_rows = is_small || (prefers_rows && strips_ >= 8 * threads);
        rows_outermost_ = keeps_rows || m > n;
        if (keeps_rows && batches == 1) down_ = smaller(round_up(down_, threads), strips_);
        // Spare tasks let a fast thread relieve a slow one.
        const int64_t wanted = threads * (work > 512 * kTaskWork * threads ? 2 : 1);
        while (!serial_ && work > kTaskWork * count() &&
               (count() < wanted || (count() < 8 * threads && count() % threads != 0))) {
            const bool taller_than_wide = is_small || m * across_ > n * down_;
            if (down_ < strips_ && (taller_than_wide || across_ == panels_)) down_++;
            else if (across_ < panels_) across_++;
            else break;
        }
    }

    int64_t count() const { return batches_ * down_ * across_; }

    // Neighbouring tasks share their part of the larger operand, so that one thread reads it.
    Block operator[](int64_t task) const {
        const int64_t within = task % (down_ * across_);
        const int64_t i = rows_outermost_ ? within / across_ : within % down_;
        const int64_t j = rows_outermost_ ? within % across_ : within / down_;
        const int64_t row = strips_ * i / down_ * kTileRows, column = panels_ * j / across_ * kPanel;
        return {task / (down_ * across_), row, smaller(m_, strips_ * (i + 1) / down_ * kTileRows) - row,
                column, smaller(n_, panels_ * (j + 1) / across_ * kPanel) - column};
    }

    template <class Body> void run(const Body &body) const {
        if (!serial_) return parallel_for(count(), body);
        for (int64_t task = 0; task < count(); task++) body(task);
    }

  private:
    int64_t batches_, m_, n_, strips_, panels_, down_, across_;
    bool serial_, rows_outermost_;
};

} // namespace tl::TL_TARGET
