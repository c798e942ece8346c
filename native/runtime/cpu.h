// What this CPU and its operating system offer.
#pragma once

#include <cstdint>

namespace tl {

enum Feature : unsigned {
    kAvx2 = 1 << 0,   // with FMA and F16C
    kAvx512 = 1 << 1, // F, BW, VL and DQ
    kAvxVnni = 1 << 2,
    kAvx512Vnni = 1 << 3,
    kDotProduct = 1 << 4,
    kHalfArithmetic = 1 << 5,
    kFmlal = 1 << 6,
    // vpmaddwd issues as often as a float32 multiply-add does.
    kTwoShortMultipliers = 1 << 7,
    // Widening halves takes a port from the multiply-adds.
    kCostlyWidening = 1 << 8,
};

// Read once.
unsigned cpu_features();

// A core's data caches, in bytes. They are read once, so all threads cut a product alike.
struct CacheSizes {
    int64_t level1, level2;
};

CacheSizes cache_sizes();

} // namespace tl
