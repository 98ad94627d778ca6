// This file carries out the exchanges with other ranks that a plan's projection lists.
#include <utility>

#include "core/exec/live_task.h"

namespace graphrun {

void Executor::prepare_exchange(LiveSegment& live, const PlannedExchange& planned) {
  LiveTask& task = live.tasks[planned.task.index()];
  if (!task.crossing) task.crossing = std::make_unique<Crossing>();
  task.crossing->exchange = runtime_.ranks().make_exchange(planned);
  task.event = task.crossing->exchange.get();
  if (!planned.after) return;
  live.tasks[planned.after.index()].crossing->next = &task;
  task.crossing->queued = true;
}

/// Starts a transfer whose two sides have been reached, and of which at least one is another rank's.
void Executor::cross(LiveTask& recv, Agenda& agenda) {
  if (!recv.crossing->exchange) return complete(recv, agenda);
  for (LiveTask* task = &recv; task != nullptr && task->crossing->take_turn();) {
    LiveTask& started = *std::exchange(task, task->crossing->next);
    if (recorder_ != nullptr) started.times[1].start = Clock::now();
    started.crossing->exchange->start(started.calls[0].buffers[0], started.partner->calls[0].buffers[0]);
    await_crossing(started, agenda);
  }
}

/// Returns whether the ranks inside a loop or a branch have its condition. If they do not yet, the task comes
/// back to decide() when they do.
bool Executor::share_condition(LiveTask& task, Agenda& agenda) {
  Crossing& crossing = *task.crossing;
  if (std::exchange(crossing.shared, false)) return true;
  crossing.exchange->start(&crossing.condition, task.condition);
  await_crossing(task, agenda);
  return false;
}

void Executor::await_crossing(LiveTask& task, Agenda& agenda) {
  if (task.event->done()) return conclude_crossing(task, agenda);
  task.crossing->waiting.store(true, std::memory_order_relaxed);
  agenda.worker.pool().watch(task);
}

void Executor::conclude_crossing(LiveTask& task, Agenda& agenda) {
  task.crossing->waiting.store(false, std::memory_order_relaxed);
  if (task.kind == TaskKind::control) {
    task.crossing->shared = true;
    return agenda.pending.push(task);
  }
  if (recorder_ != nullptr && !task.elsewhere) {
    const int worker = agenda.worker.index();
    const Transfer& transfer = plan_.program.transfers[task.transfer];
    const Clock::time_point now = Clock::now();
    if (transfer.bytes > 0) {
      recorder_->record(worker, task.sites[1],
                        {transfer.collective ? Row::Kind::collectives : Row::Kind::copies_in},
                        {task.times[1].start, now});
    }
    recorder_->record(worker, task.sites[0], {Row::Kind::worker, worker}, {now, Clock::now()});
  }
  complete(task, agenda);
}

}  // namespace graphrun
