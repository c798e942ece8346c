#include "kernels/common.h"

namespace tl::TL_TARGET {

#define TL_ENTRY(name) name,
extern const KernelTable table = {TL_FOR_EACH_KERNEL(TL_ENTRY)};

} // namespace tl::TL_TARGET
