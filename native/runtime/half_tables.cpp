#include "runtime/half_tables.h"

#include <atomic>

namespace tl {

const Half *half_table(int function, double (*exact)(double)) {
    static std::atomic<const Half *> tables[kMaxFunctions];
    const Half *known = tables[function].load(std::memory_order_acquire);
    if (known) return known;
    // Racing threads each build one: a lock held across a fork would hang the child.
    Half *table = new Half[65536 + 1]();
    for (int bits = 0; bits < 65536; bits++)
        table[bits] = to_half(exact(widen(Half{static_cast<uint16_t>(bits)})));
    if (tables[function].compare_exchange_strong(known, table)) return table;
    delete[] table;
    return known;
}

} // namespace tl
