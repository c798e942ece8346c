// Other libraries set flush-to-zero on the calling thread. Kernels need subnormals, and rounding to nearest.
#pragma once

#include <cstdint>

namespace tl {

// Puts the standard mode in force for its lifetime. Workers start within one, and so inherit that mode.
class StandardFloatMode {
  public:
    StandardFloatMode() : callers_(read()) {
        if (callers_ & kOptions) write(callers_ & ~kOptions);
    }
    ~StandardFloatMode() {
        if (callers_ & kOptions) write(callers_);
    }
    StandardFloatMode(const StandardFloatMode &) = delete;

  private:
#if defined(__x86_64__)
    using Bits = uint32_t;
    static constexpr Bits kOptions = 0xE040; // of MXCSR: FTZ, the rounding mode and DAZ
    static Bits read() { return __builtin_ia32_stmxcsr(); }
    static void write(Bits bits) { __builtin_ia32_ldmxcsr(bits); }
#elif defined(__aarch64__)
    using Bits = uint64_t;
    static constexpr Bits kOptions = 0x1C80000; // of FPCR: FZ, the rounding mode and FZ16
    static Bits read() {
        Bits bits;
        asm volatile("mrs %0, fpcr" : "=r"(bits));
        return bits;
    }
    static void write(Bits bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
    using Bits = uint32_t;
    static constexpr Bits kOptions = 0;
    static Bits read() { return 0; }
    static void write(Bits) {}
#endif
    Bits callers_;
};

} // namespace tl
