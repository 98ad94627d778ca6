// Teams divide lines among threads. A line is a run of elements that is reduced or scanned.
#pragma once

#include <string>

#include "devices/cuda/codegen/module.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {

/// A team of threads works along each line. All but `lines` and `length` depend on those two alone, and not
/// on the GPU, so the order of a sum does not either.
struct Teams {
  int64_t lines = 1;
  int64_t length = 1;  ///< The length counts items, which are what a thread takes at once.
  int members = 1;
  int spacing = 1;  ///< The gap between members' thread numbers; threads in it have the next lines.
  int threads = block_threads;
  /// If the lines are few and long, each is cut into chunks, whose teams' totals meet in a second kernel.
  int64_t chunks = 1;

  /// `neighbours` is how many lines lie side by side in memory, or 1 if a line's own items do.
  static Teams plan(int64_t lines, int64_t length, int64_t neighbours);

  /// Returns the most items that a member takes.
  int64_t turns() const;

  Grid grid() const;

  /// Declares `line`, `member`, its `first` item, and the `end` of the chunk. A thread whose line is beyond
  /// the last has no items, and must still make the team's calls.
  std::string roles() const;

  /// Returns the first template arguments of the library's team_total and team_scan.
  std::string shape() const;

  /// Returns `more`, with bindings added for $roles, $shape, $lines, $members, $turns and $chunks.
  Bindings names(Bindings more) const;
};

}  // namespace graphrun::cuda
