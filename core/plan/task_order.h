// Which tasks are sure to have ended before which others start, on every thread and stream.
#pragma once

#include <vector>

#include "core/plan/plan.h"

namespace graphrun {

/// Tasks are laid on lanes, each a chain of tasks in order, and every task knows how far each lane has
/// got before it. That takes linear time and memory. A task that finds all the lanes taken is treated as
/// preceding nothing, which is safe.
class TaskOrder {
 public:
  explicit TaskOrder(const IdVector<TaskId, Task>& tasks);

  /// True also if they are the same task.
  bool precedes(TaskId earlier, TaskId later) const;

 private:
  IdVector<TaskId, int> lanes_;
  IdVector<TaskId, std::vector<uint32_t>>
      reached_;  ///< For each lane: one more than its last task known to be over.
};

}  // namespace graphrun
