// What reading and writing at positions share.
#pragma once

#include "kernels/elementwise/tiles.h"

namespace tl::TL_TARGET {

// Reads a position once, so that another thread cannot change it between its check and its use.
struct Positions {
    uint64_t length, wrap;

    explicit Positions(const tl_lookup &lookup)
        : length(lookup.length), wrap(lookup.wraps ? lookup.length : 0) {}

    // The length or more, if it is out of range.
    TL_LAMBDA uint64_t read(tl_address address) const {
        const uint64_t position = __atomic_load_n(at<uint64_t>(address), __ATOMIC_RELAXED);
        if (__builtin_expect(position < length, 1)) return position;
        asm(""); // keeps this a branch, which costs the usual position nothing
        return position + wrap;
    }
};

template <class T> T element_of(T *);

// Calls body with a null pointer to an integer of the dtype's size.
template <class Body> TL_INLINE void with_bits_type(int dtype, const Body &body) {
    switch (size_of(dtype)) {
    case 1: return body(static_cast<uint8_t *>(nullptr));
    case 2: return body(static_cast<uint16_t *>(nullptr));
    case 4: return body(static_cast<uint32_t *>(nullptr));
    default: return body(static_cast<uint64_t *>(nullptr));
    }
}

} // namespace tl::TL_TARGET
