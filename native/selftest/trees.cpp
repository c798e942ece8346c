#include "selftest/trial.h"

namespace tl::selftest {

std::vector<Group> trees_groups() { return {}; }

} // namespace tl::selftest
