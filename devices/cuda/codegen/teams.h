// How threads share lines: runs of elements that are reduced or scanned.
#pragma once

#include <string>

#include "devices/cuda/codegen/module.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {

/// A team of threads works along each line. All but `lines` and `length` depend on those two alone, and not
/// on the GPU, so the order of a sum does not either.
struct Teams {
  int64_t lines = 1;
  int64_t length = 1;  ///< In items: what a thread takes at once.
  int members = 1;
  int spacing = 1;  ///< Between their thread numbers. The threads between them have the next lines.
  int threads = block_threads;
  /// Few long lines are cut into chunks, each with a team of its own, whose totals meet in a second kernel.
  int64_t chunks = 1;

  /// `neighbours` lines lie side by side in memory: 1 if it is a line's own items that do.
  static Teams plan(int64_t lines, int64_t length, int64_t neighbours);

  /// How many items each member takes, at most.
  int64_t turns() const;

  Grid grid() const;

  /// Declares `line`, `member`, its `first` item, and the `end` of the chunk. A thread whose line is beyond
  /// the last has no items, and must still make the team's calls.
  std::string roles() const;

  /// The first template arguments of the library's team_total and team_scan.
  std::string shape() const;

  /// `more`, and $roles, $shape, $lines, $members, $turns and $chunks.
  Bindings names(Bindings more) const;
};

}  // namespace graphrun::cuda
