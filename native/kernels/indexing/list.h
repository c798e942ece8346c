#pragma once

#define TL_FOR_EACH_INDEXING_KERNEL(X)
