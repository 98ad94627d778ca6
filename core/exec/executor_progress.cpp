// This file describes what a step is doing, for a time-out's report. The step goes on meanwhile, so it reads
// only atomics and what loading has fixed.
#include <fmt/format.h>

#include "core/base/text.h"
#include "core/exec/live_task.h"

namespace graphrun {
namespace {

std::string describe_node(const Plan& plan, RegionId region, NodeId node) {
  return describe(plan.program.origins[plan.graph(region).nodes[node].origin]);
}

}  // namespace

std::vector<std::string> Executor::describe_progress() const {
  std::vector<std::string> running;
  std::vector<std::string> waiting;
  const auto note_running = [&](DeviceId where, const std::string& what) {
    running.push_back(fmt::format("running on {}: {}", label_of(plan_.devices[where]), what));
  };
  for (const auto& [where, origin] : request_.running_on_streams())
    note_running(where, describe(plan_.program.origins[origin]));
  for (const std::unique_ptr<LiveSegment>& live : segments_) {
    for (const LiveTask& task : live->tasks) {
      if (task.crossing && task.crossing->waiting.load(std::memory_order_relaxed)) {
        waiting.push_back(describe_crossing(task));
        continue;
      }
      if (task.elsewhere) continue;
      const Call* call = task.current.load(std::memory_order_relaxed);
      if (task.kind == TaskKind::recv) {
        if (call != nullptr || rendezvous_.waiting(task.transfer) == Rendezvous::Side::recv)
          waiting.push_back(describe_recv(task, call != nullptr));
      } else if (call != nullptr) {
        const NodeId node = task.task.nodes[call - task.calls.data()];
        note_running(task.task.device, describe_node(plan_, live->region, node));
      } else if (task.watched.load(std::memory_order_relaxed)) {
        const Task& queued = live->tasks[task.task.predecessors[0].index()].task;
        waiting.push_back(fmt::format("waiting for {} to finish {}, the last of {}",
                                      label_of(plan_.devices[queued.device]),
                                      describe_node(plan_, live->region, queued.nodes.back()),
                                      count_of(std::ssize(queued.nodes), "queued kernel")));
      }
    }
  }
  running.insert(running.end(), waiting.begin(), waiting.end());
  return running;
}

std::string Executor::describe_recv(const LiveTask& task, bool queued) const {
  const Program& program = plan_.program;
  const Transfer& transfer = program.transfers[task.transfer];
  const std::string to = label_of(plan_.devices[transfer.to]);
  const std::string producer = describe(program.origins[transfer.producer]);
  if (transfer.collective) {
    return fmt::format("waiting on {}: {}, for the replicas' values; this one's comes from {}", to,
                       describe(program.origins[transfer.consumers[0]]), producer);
  }
  return fmt::format("waiting on {}: the Recv of {}, for its Send on {}, which {} {}", to,
                     quote(transfer.tensor), label_of(plan_.devices[transfer.from]),
                     queued ? "is queued behind" : "waits for", producer);
}

std::string Executor::describe_crossing(const LiveTask& task) const {
  const Program& program = plan_.program;
  if (task.kind == TaskKind::control) {
    return fmt::format("waiting for the transfer of the condition of {} {}",
                       describe_node(plan_, task.segment.region, task.task.nodes[0]),
                       task.elsewhere ? "from rank 0" : "to the other ranks");
  }
  const Transfer& transfer = program.transfers[task.transfer];
  const std::string from = label_of(plan_.devices[transfer.from]);
  const std::string to = label_of(plan_.devices[transfer.to]);
  if (transfer.collective) {
    return fmt::format("waiting on {}: the {} of {} ({}) for {}, which the other ranks have not finished", to,
                       transfer.reason, quote(transfer.tensor), format_bytes(transfer.bytes),
                       describe(program.origins[transfer.consumers[0]]));
  }
  if (task.elsewhere) {
    return fmt::format("waiting on {}: the Send of {} ({}), which {} has not received", from,
                       quote(transfer.tensor), format_bytes(transfer.bytes), to);
  }
  return fmt::format("waiting on {}: the Recv of {} ({}), for its Send on {}, which follows {}", to,
                     quote(transfer.tensor), format_bytes(transfer.bytes), from,
                     describe(program.origins[transfer.producer]));
}

}  // namespace graphrun
