#pragma once

#include <cstddef>

namespace tl {

// Aligned working memory for a kernel, to be released in reverse order by the same thread.
// Throws std::bad_alloc.
void *acquire_scratch(size_t bytes);
void release_scratch(void *memory);

} // namespace tl
