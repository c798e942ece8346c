// Cores rarely run at one speed, so each thread's share of a job ends in ever smaller tasks, which a thread
// that is done can take over.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// Numbers the tasks of some equal blocks. The last block of each share becomes a half, a quarter, and so on.
class Taper {
  public:
    // A block has at least so many `grains`, and is worth cutting into at most `worthwhile` equal tasks.
    TL_LAMBDA Taper(int64_t blocks, int64_t threads, int64_t grains, double worthwhile)
        : blocks_(blocks), threads_(threads) {
        if (threads == 1 || blocks % threads != 0 || blocks >= 16 * threads) return;
        while (cuts_ < 4 && 2 << cuts_ <= grains && 2 << cuts_ <= worthwhile) cuts_++;
    }

    TL_LAMBDA int64_t count() const { return blocks_ + cuts_ * threads_; }

    TL_LAMBDA int64_t block_of(int64_t task) const {
        if (!cuts_) return task;
        const int64_t whole = blocks_ / threads_;
        return task / (whole + cuts_) * whole + smaller(task % (whole + cuts_), whole - 1);
    }

    // Narrows the grains of a task's block to its own.
    TL_LAMBDA void narrow(int64_t task, int64_t &begin, int64_t &end) const {
        if (!cuts_) return;
        const int64_t whole = blocks_ / threads_, piece = task % (whole + cuts_) - (whole - 1);
        const int64_t length = end - begin;
        if (piece >= 0) begin = end - (length >> piece), end -= piece < cuts_ ? length >> (piece + 1) : 0;
    }

  private:
    int64_t blocks_, threads_, cuts_ = 0;
};

} // namespace tl::TL_TARGET
