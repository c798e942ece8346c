#pragma once

#include "runtime/scalars.h"

namespace tl {

constexpr int kMaxFunctions = 128;

// `exact` of every half, correctly rounded, indexed by the half's bits. Built on first use, and
// padded so that a 32-bit load may read the last entry. Throws std::bad_alloc.
const Half *half_table(int function, double (*exact)(double));

} // namespace tl
