// Which targets were compiled, and which of them this CPU can run.
#include <atomic>
#include <iterator>

#include "runtime/cpu.h"
#include "runtime/kernel_table.h"

namespace tl {

// Each namespace defines only those of these that `targets` takes from it.
#define TL_DECLARE_TARGET(name)                                                                              \
    namespace name {                                                                                         \
    extern const KernelTable table;                                                                          \
    extern const IntegerKernel integer_kernel;                                                               \
    ShortKernel multiply_short_panel;                                                                        \
    HalfKernel multiply_halves;                                                                              \
    }
TL_DECLARE_TARGET(portable)
TL_DECLARE_TARGET(avx2)
TL_DECLARE_TARGET(avx2_vnni)
TL_DECLARE_TARGET(avx512)
TL_DECLARE_TARGET(avx512_vnni)
TL_DECLARE_TARGET(neon)
TL_DECLARE_TARGET(neon_dotprod)
TL_DECLARE_TARGET(neon_fp16)
TL_DECLARE_TARGET(neon_fmlal)

namespace {

struct Target {
    const char *name;
    unsigned features;
    const KernelTable *table;
    const IntegerKernel *integers;
    ShortKernel *shorts;
    unsigned fast_shorts; // the feature with which they beat float32, if any
    HalfKernel *summing_in_float = nullptr, *summing_in_half = nullptr;
};

// Best first. CMake defines TL_HAS_<name> for each target that it builds.
constexpr Target targets[] = {
#ifdef TL_HAS_avx512_vnni
    {"avx512_vnni", kAvx512 | kAvx512Vnni, &avx512::table, &avx512_vnni::integer_kernel,
     avx512_vnni::multiply_short_panel, kAvx512Vnni},
#endif
#ifdef TL_HAS_avx512
    {"avx512", kAvx512, &avx512::table, &avx512::integer_kernel, avx512::multiply_short_panel,
     kTwoShortMultipliers},
#endif
#ifdef TL_HAS_avx2_vnni
    {"avx2_vnni", kAvx2 | kAvxVnni, &avx2::table, &avx2_vnni::integer_kernel, avx2_vnni::multiply_short_panel,
     kAvxVnni},
#endif
#ifdef TL_HAS_avx2
    {"avx2", kAvx2, &avx2::table, &avx2::integer_kernel, avx2::multiply_short_panel, kTwoShortMultipliers},
#endif
#ifdef TL_HAS_neon_fmlal
    {"neon_fmlal", kDotProduct | kHalfArithmetic | kFmlal, &neon::table, &neon_dotprod::integer_kernel,
     neon::multiply_short_panel, 0, neon_fmlal::multiply_halves, neon_fp16::multiply_halves},
#endif
#ifdef TL_HAS_neon_fp16
    {"neon_fp16", kDotProduct | kHalfArithmetic, &neon::table, &neon_dotprod::integer_kernel,
     neon::multiply_short_panel, 0, nullptr, neon_fp16::multiply_halves},
#endif
#ifdef TL_HAS_neon_dotprod
    {"neon_dotprod", kDotProduct, &neon::table, &neon_dotprod::integer_kernel, neon::multiply_short_panel, 0},
#endif
#ifdef TL_HAS_neon
    {"neon", 0, &neon::table, &neon::integer_kernel, neon::multiply_short_panel, 0},
#endif
    {"portable", 0, &portable::table, &portable::integer_kernel, portable::multiply_short_panel, 0},
};

std::atomic<const Target *> selected{std::end(targets) - 1};
std::atomic<bool> half_accumulation{false};

const Target &active() { return *selected.load(std::memory_order_relaxed); }

} // namespace

const KernelTable &active_kernels() { return *active().table; }

const IntegerKernel &active_integer_kernel() { return *active().integers; }

ShortKernel *active_short_kernel() { return active().shorts; }

HalfKernel *active_half_kernel() {
    return tl_get_half_accumulation() ? active().summing_in_half : active().summing_in_float;
}

} // namespace tl

const char *tl_target_name(int index) {
    return static_cast<size_t>(index) < std::size(tl::targets) ? tl::targets[index].name : nullptr;
}

int tl_target_is_supported(int index) {
    return tl_target_name(index) && (tl::targets[index].features & ~tl::cpu_features()) == 0;
}

void tl_select_target(int index) {
    if (tl_target_is_supported(index)) tl::selected = &tl::targets[index];
}

int tl_has_fast_shorts(void) { return (tl::active().fast_shorts & tl::cpu_features()) != 0; }

int tl_has_half_accumulation(void) { return tl::active().summing_in_half != nullptr; }

int tl_get_half_accumulation(void) { return tl::half_accumulation && tl_has_half_accumulation(); }

void tl_set_half_accumulation(int enabled) { tl::half_accumulation = enabled != 0; }
