#pragma once

#define TL_FOR_EACH_QUANTIZED_KERNEL(X)                                                                      \
    X(pack_quantized) X(quantized_conv) X(quantized_pool) X(quantized_binary) X(quantized_lookup)
