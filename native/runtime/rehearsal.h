// For benchmarks/scaling.py: runs jobs on one thread, and works out how long more cores would have taken.
#pragma once

#include "runtime/thread_pool.h"

namespace tl {

// False, with nothing done, unless tl_set_rehearsal is in force.
bool rehearse(int threads, int64_t count, TaskFunction function, const void *context);

} // namespace tl
