#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// A call to memcpy would cost more than a short row itself.
TL_INLINE void copy_bytes(tl_address to, tl_address from, int64_t bytes) {
    constexpr int64_t step = sizeof(Floats);
    if (bytes < step || bytes > 512) return void(__builtin_memmove(at<char>(to), at<char>(from), bytes));
    for (int64_t i = 0; i < bytes - step; i += step)
        store(at<float>(to + i), in_register(load(at<float>(from + i))));
    store(at<float>(to + bytes - step), load(at<float>(from + bytes - step)));
}

} // namespace tl::TL_TARGET
