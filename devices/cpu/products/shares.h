// Divides a range of work among threads, so that each goes through one long part of it in order. A thread can
// then prefetch what comes next, and finds in its cache the rows that it wrote in the previous kernel. A
// thread that runs out of work steals the far half of another's part.
#pragma once

#include "core/base/parallel.h"

namespace graphrun::cpu {

/// Covers [0, count) with calls of `body`, whose ranges cross no multiple of `group`.
void share_out(Parallel& parallel, int threads, int64_t count, int64_t group,
               FunctionRef<void(int64_t begin, int64_t end, int lane)> body);

}  // namespace graphrun::cpu
