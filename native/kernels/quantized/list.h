#pragma once

#define TL_FOR_EACH_QUANTIZED_KERNEL(X)
