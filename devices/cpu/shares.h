// Shares a range of work among threads, so that each goes through one long stretch of it in order: it can
// then fetch what comes next ahead of time, and meets the rows that it wrote in the kernel before. A thread
// that runs out takes over the far half of another's stretch.
#pragma once

#include "core/base/parallel.h"

namespace graphrun::cpu {

/// Covers [0, count) with calls of `body`, whose ranges cross no multiple of `group`.
void share_out(Parallel& parallel, int threads, int64_t count, int64_t group,
               FunctionRef<void(int64_t begin, int64_t end, int lane)> body);

}  // namespace graphrun::cpu
