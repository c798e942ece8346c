#include "runtime/cpu.h"

#include <unistd.h>

#include <fstream>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace tl {
namespace {

[[maybe_unused]] bool has_bits(uint64_t word, uint64_t bits) { return (word & bits) == bits; }

#ifdef __APPLE__
int64_t system_value(const char *name) {
    int64_t value = 0; // little-endian, so a 32-bit value fits too
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

int64_t cache_bytes(int level) { return system_value(level == 1 ? "hw.l1dcachesize" : "hw.l2cachesize"); }
#else
int64_t cache_bytes(int level) {
    for (const char index : {'0', '1', '2', '3'}) {
        const std::string folder = std::string("/sys/devices/system/cpu/cpu0/cache/index") + index;
        int64_t found = 0, kibibytes = 0;
        std::string type;
        std::ifstream(folder + "/level") >> found;
        std::ifstream(folder + "/type") >> type;
        std::ifstream(folder + "/size") >> kibibytes;
        if (found == level && type != "Instruction" && kibibytes > 0) return kibibytes << 10;
    }
#ifdef _SC_LEVEL1_DCACHE_SIZE
    return sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#else
    return 0;
#endif
}
#endif

int64_t cache_bytes_or(int level, int64_t usual) {
    const int64_t bytes = cache_bytes(level);
    return bytes > 0 ? bytes : usual;
}

const CacheSizes caches{cache_bytes_or(1, 32 << 10), cache_bytes_or(2, 512 << 10)};

} // namespace

CacheSizes cache_sizes() { return caches; }

#if defined(__x86_64__)
// What follows from the maker and the generation. Skylake brought CLFLUSHOPT, and family 19h is Zen 3.
static unsigned features_of_design(unsigned extended_features) {
    unsigned a = 0, b = 0, c, d;
    __get_cpuid(0, &a, &b, &c, &d);
    if (b == signature_INTEL_ebx)
        return kCostlyWidening | (extended_features & bit_CLFLUSHOPT ? kTwoShortMultipliers : 0u);
    const bool is_amd = b == signature_AMD_ebx && __get_cpuid(1, &a, &b, &c, &d);
    return is_amd && (a >> 8 & 0xF) + (a >> 20 & 0xFF) >= 0x19 ? kTwoShortMultipliers : 0u;
}

static unsigned detect_features() {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_bits(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    // The operating system has to save the wide registers when it switches threads.
    constexpr unsigned ymm_state = 0x06, zmm_state = 0xE6, avx_vnni_bit = 1 << 4;
    unsigned saved;
    asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_bits(saved, ymm_state) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 0;
    unsigned features = kAvx2 | features_of_design(b);
#ifdef TL_EMULATED
    return features | kAvx512 | kAvxVnni | kAvx512Vnni;
#endif
    if (has_bits(saved, zmm_state) && has_bits(b, bit_AVX512F | bit_AVX512BW | bit_AVX512VL | bit_AVX512DQ))
        features |= c & bit_AVX512VNNI ? kAvx512 | kAvx512Vnni : kAvx512;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & avx_vnni_bit)) features |= kAvxVnni;
    return features;
}
#elif defined(__aarch64__) && defined(__linux__)
static unsigned detect_features() {
    const unsigned long offered = getauxval(AT_HWCAP);
    return (has_bits(offered, HWCAP_ASIMDDP) ? kDotProduct : 0u) |
           (has_bits(offered, HWCAP_FPHP | HWCAP_ASIMDHP) ? kHalfArithmetic : 0u) |
           (has_bits(offered, HWCAP_ASIMDFHM) ? kFmlal : 0u);
}
#elif defined(__aarch64__) && defined(__APPLE__)
static unsigned detect_features() {
    return (system_value("hw.optional.arm.FEAT_DotProd") ? kDotProduct : 0u) |
           (system_value("hw.optional.arm.FEAT_FP16") ? kHalfArithmetic : 0u) |
           (system_value("hw.optional.arm.FEAT_FHM") ? kFmlal : 0u);
}
#else
static unsigned detect_features() { return 0; }
#endif

unsigned cpu_features() {
    static const unsigned features = detect_features();
    return features;
}

} // namespace tl
