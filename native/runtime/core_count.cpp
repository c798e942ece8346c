// How many cores this process may really use.
#include <sched.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>
#include <thread>

#include "tensorlib.h"

namespace {

int cores_for(long quota, long period) {
    return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : INT_MAX;
}

int cgroup_v1_cores() {
    long quota = 0, period = 0;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
    return cores_for(quota, period);
}

// The tightest quota on this process's group or any group above it.
int cgroup_v2_cores() {
    std::string group;
    std::ifstream membership("/proc/self/cgroup");
    for (std::string line; std::getline(membership, line);)
        if (line.rfind("0::/", 0) == 0) group = line.substr(3);
    for (int cores = INT_MAX;; group.erase(group.rfind('/'))) {
        long quota = 0, period = 0;
        std::ifstream("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period;
        cores = std::min(cores, cores_for(quota, period));
        if (group.empty()) return cores;
    }
}

} // namespace

int tl_default_threads(void) {
    int cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
    return std::max(1, std::min({cores, cgroup_v1_cores(), cgroup_v2_cores()}));
}
