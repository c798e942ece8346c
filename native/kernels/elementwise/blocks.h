// Writes a dense result of any dtype from blocks that are computed in a wider one.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

constexpr int64_t kBlock = 512;

// As `copy` converts.
void cast_run(int to, tl_address out, int from, tl_address in, int64_t count);

// Calls compute(block, first, count) for each block of the elements `begin` to `end`, in order.
template <class Wide, class Compute>
TL_INLINE void write_blocks(int dtype, tl_address out, int wide_dtype, int64_t begin, int64_t end,
                            const Compute &compute) {
    alignas(64) Wide block[kBlock];
    for (int64_t first = begin; first < end; first += kBlock) {
        const int64_t count = smaller(kBlock, end - first);
        const tl_address to = out + first * size_of(dtype);
        compute(dtype == wide_dtype ? at<Wide>(to) : block, first, count);
        if (dtype != wide_dtype) cast_run(dtype, to, wide_dtype, address_of(block), count);
    }
}

} // namespace tl::TL_TARGET
