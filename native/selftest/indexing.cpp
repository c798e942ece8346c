#include "selftest/trial.h"

namespace tl::selftest {

std::vector<Group> indexing_groups() { return {}; }

} // namespace tl::selftest
