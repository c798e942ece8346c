#include "selftest/trial.h"

namespace tl::selftest {

std::vector<Group> quantized_groups() { return {}; }

} // namespace tl::selftest
