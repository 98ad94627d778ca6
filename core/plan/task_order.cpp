#include "core/plan/task_order.h"

#include <algorithm>

namespace graphrun {

TaskOrder::TaskOrder(const IdVector<TaskId, Task>& tasks) : lanes_(tasks.size(), -1), reached_(tasks.size()) {
  constexpr size_t most_lanes = 128;
  std::vector<uint32_t> ends;
  for (const TaskId id : tasks.ids()) {
    std::vector<uint32_t>& reached = reached_[id];
    reached.resize(ends.size());
    const auto inherit = [&](TaskId before) {
      const std::vector<uint32_t>& other = reached_[before];
      for (size_t lane = 0; lane < other.size(); ++lane) reached[lane] = std::max(reached[lane], other[lane]);
    };
    std::ranges::for_each(tasks[id].predecessors, inherit);
    // A Recv's bytes move only once its Send has arrived.
    if (tasks[id].sender) inherit(tasks[id].sender);

    size_t lane = 0;
    while (lane < ends.size() && reached[lane] != ends[lane]) ++lane;
    if (lane == most_lanes) continue;
    ends.resize(std::max(ends.size(), lane + 1));
    reached.resize(ends.size());
    reached[lane] = ends[lane] = id.index() + 1;
    lanes_[id] = static_cast<int>(lane);
  }
}

bool TaskOrder::precedes(TaskId earlier, TaskId later) const {
  const int lane = lanes_[earlier];
  if (earlier == later || lane < 0) return earlier == later;
  return lane < std::ssize(reached_[later]) && reached_[later][lane] > earlier.index();
}

}  // namespace graphrun
