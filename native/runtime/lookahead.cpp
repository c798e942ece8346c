#include "runtime/lookahead.h"

#include <atomic>

#include "runtime/scalars.h"

namespace tl {
namespace {

constexpr int kSlotBits = 11;
constexpr int64_t kStep = 1024, kMaxBytes = 2 << 20;

// Racing callers may mix their entries, which only spoils a guess.
template <class T> struct Relaxed {
    std::atomic<T> value{};
    operator T() const { return value.load(std::memory_order_relaxed); }
    void operator=(T next) { value.store(next, std::memory_order_relaxed); }
};

struct Region {
    Relaxed<tl_address> start;
    Relaxed<int64_t> bytes;
};

Region successors[1 << kSlotBits];
Relaxed<tl_address> previous;
alignas(64) Region expected;
Relaxed<int64_t> fetched; // of each share

Region &successor_of(tl_address weights) {
    return successors[uint64_t{weights} * 0x9E3779B97F4A7C15 >> (64 - kSlotBits)];
}

} // namespace

void note_streamed(tl_address weights, int64_t bytes) {
    Region &before = successor_of(previous);
    before.start = weights, before.bytes = bytes, previous = weights;
    const Region &next = successor_of(weights);
    expected.start = tl_address{next.start}, expected.bytes = int64_t{next.bytes}, fetched = 0;
}

bool fetch_ahead() {
    const int64_t threads = tl_get_threads(), share = expected.bytes / threads, done = fetched;
    if (done >= smaller(share, kMaxBytes / threads)) return false;
    fetched = done + kStep;
    for (int64_t line = 0; line < kStep; line += 64)
        for (int64_t thread = 0; thread < threads; thread++)
            __builtin_prefetch(at<char>(expected.start + thread * share + done + line), 0, 1);
    return true;
}

} // namespace tl
