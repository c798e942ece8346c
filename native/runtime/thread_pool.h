#pragma once

#include <cstdint>

namespace tl {

using TaskFunction = void (*)(const void *context, int64_t task);

// Runs tasks 0 to count - 1. Each thread starts on its own contiguous share, so task + 1 usually
// follows on the same core, and then takes what others have left. Throws std::bad_alloc if a task did.
void run_tasks(int64_t count, TaskFunction function, const void *context);

// The threads that this kernel should cut its work for: its caller's part of the pool.
int thread_count();

// Lives while a thread is in a kernel, or in a recording's run of them. Callers divide the pool.
class Caller {
  public:
    Caller();
    ~Caller();
    Caller(const Caller &) = delete;
};

} // namespace tl
