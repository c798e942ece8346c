// Between two products, the caller runs Python and the memory bus would stand idle. A model streams its
// weights in the same order on every run, so a waiting worker fetches the start of those that came next last
// time. Only prefetch instructions touch them: a stale guess is harmless.
#pragma once

#include "tensorlib.h"

namespace tl {

// To be called once these weights have been streamed, each thread reading its share from the start.
void note_streamed(tl_address weights, int64_t bytes);

// Fetches a little more of the weights that are expected next. False when there is nothing left to fetch.
bool fetch_ahead();

} // namespace tl
