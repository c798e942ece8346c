#include "runtime/rehearsal.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "tensorlib.h"

namespace tl {
namespace {

thread_local tl_rehearsal *totals;

} // namespace

bool rehearse(int threads, int64_t count, TaskFunction function, const void *context) {
    if (!totals) return false;
    using Clock = std::chrono::steady_clock;
    const auto since = [](Clock::time_point start) {
        return std::chrono::duration<double>(Clock::now() - start).count();
    };
    const auto job_start = Clock::now();
    std::vector<double> busy(threads);
    for (int64_t task = 0; task < count; task++) {
        const auto start = Clock::now();
        function(context, task);
        *std::min_element(busy.begin(), busy.end()) += since(start);
    }
    totals->jobs++, totals->tasks += count;
    totals->shared_seconds += *std::max_element(busy.begin(), busy.end());
    totals->seconds += since(job_start);
    return true;
}

} // namespace tl

void tl_set_rehearsal(tl_rehearsal *totals) { tl::totals = totals; }
