// What every target provides. Entries have the signatures of their public functions.
#pragma once

#include "tensorlib.h"

#define TL_FOR_EACH_KERNEL(X)                                                                                \
    X(copy)                                                                                                  \
    X(function_name) X(function_arity) X(map) X(gather) X(reduce) X(min_max) X(normalize_rows) X(rotary)     \
        X(dynamic_quantize) X(gemm) X(packed_bytes) X(pack) X(packed_nibble_bytes) X(pack_nibbles)           \
            X(integer_gemm) X(conv) X(pool) X(attention)

namespace tl {

struct KernelTable {
#define TL_ENTRY(name) decltype(&tl_##name) name;
    TL_FOR_EACH_KERNEL(TL_ENTRY)
#undef TL_ENTRY
};

const KernelTable &active_kernels();

} // namespace tl
