// Which tasks are sure to have ended before which others start, on every thread and stream.
#pragma once

#include <vector>

#include "core/plan/plan.h"

namespace graphrun {

/// Tasks are assigned to lanes, each a totally ordered sequence, and every task has a vector clock of how far
/// each lane has got before it. That takes linear time and memory. A task that finds all the lanes taken is
/// treated as preceding nothing, which is safe.
class TaskOrder {
 public:
  explicit TaskOrder(const IdVector<TaskId, Task>& tasks);

  /// A task also counts as preceding itself.
  bool precedes(TaskId earlier, TaskId later) const;

 private:
  IdVector<TaskId, int> lanes_;
  IdVector<TaskId, std::vector<uint32_t>>
      reached_;  ///< Each lane's entry is 1 + the id of its last task known to have ended.
};

}  // namespace graphrun
