#pragma once

#define TL_FOR_EACH_TREES_KERNEL(X) X(tree_scores)
