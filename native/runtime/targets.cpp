// Which targets were compiled, and which of them this CPU can run.
#include <atomic>
#include <iterator>

#include "runtime/kernel_table.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tl {

namespace portable {
extern const KernelTable table;
}
namespace avx2 {
extern const KernelTable table;
}
namespace neon {
extern const KernelTable table;
}

namespace {

bool always() { return true; }

#if defined(__x86_64__)
bool has_avx2() {
    unsigned a, b, c, d;
    // The builtin also checks that the operating system saves the wide registers.
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

struct Target {
    const char *name;
    bool (*is_supported)();
    const KernelTable *table;
};

constexpr Target targets[] = {
#if defined(__x86_64__)
    {"avx2", has_avx2, &avx2::table},
#elif defined(__aarch64__)
    {"neon", always, &neon::table},
#endif
    {"portable", always, &portable::table},
};

std::atomic<const KernelTable *> active{&portable::table};

} // namespace

const KernelTable &active_kernels() { return *active.load(std::memory_order_relaxed); }

} // namespace tl

const char *tl_target_name(int index) {
    return static_cast<size_t>(index) < std::size(tl::targets) ? tl::targets[index].name : nullptr;
}

int tl_target_is_supported(int index) { return tl_target_name(index) && tl::targets[index].is_supported(); }

void tl_select_target(int index) {
    if (tl_target_is_supported(index)) tl::active = tl::targets[index].table;
}
