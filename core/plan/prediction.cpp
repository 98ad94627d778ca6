// A region is simulated once, alone. In the enclosing graph, all its runs count as one kernel that takes as
// long, on as many threads as they keep busy. So predicting costs no more for a loop of many iterations.
#include "core/plan/prediction.h"

#include <algorithm>
#include <map>

#include "core/cost/measured.h"

namespace graphrun {
namespace {

/// The executor spends this long on a task, besides its kernels.
constexpr double task_us = 0.008;

/// A kernel that moves more than this is held to the rate of the memory, however many threads it has.
constexpr double cache_bytes = 32 << 20;

void add(Prediction& total, const Prediction& part, double times) {
  total.step_us += times * part.step_us;
  total.critical_path_us += times * part.critical_path_us;
  total.transfer_us += times * part.transfer_us;
  for (const DeviceId device : part.work_us.ids()) total.work_us[device] += times * part.work_us[device];
}

class Predictor {
 public:
  Predictor(const Plan& plan, RegionId region, const CostTable& costs, const Hardware& hardware,
            const SimulatedPool& pool)
      : plan_(plan),
        graph_(plan.graph(region)),
        schedule_(plan.segment(region).schedule),
        costs_(costs),
        hardware_(hardware),
        pool_(pool),
        total_(nothing()) {
    jobs_.reserve(schedule_.tasks.size());
    for (const Task& task : schedule_.tasks) jobs_.push_back(job_for(task));
  }

  std::vector<SimulatedJob> take_jobs() { return std::move(jobs_); }

  Prediction run() {
    const double busiest = busiest_us();
    total_.step_us = std::max(simulate(jobs_, pool_), busiest);
    for (const auto& [id, path_us] : region_paths_) jobs_[id].kernels = {{Timing::fixed(path_us)}};
    total_.critical_path_us = critical_path_us(jobs_, std::min(pool_.intra_op, pool_.cores));
    total_.lower_bound_us = std::max(total_.critical_path_us, busiest);
    return std::move(total_);
  }

 private:
  Prediction nothing() const { return {.work_us = IdVector<DeviceId, double>(plan_.devices.size())}; }

  static bool has_own_processor(const DeviceSpec& device) { return device.asynchronous && !device.simulated; }

  double busiest_us() const {
    std::map<int, double> on_cores;
    double most = 0;
    for (const DeviceId id : plan_.devices.ids()) {
      const DeviceSpec& device = plan_.devices[id];
      const double work = total_.work_us[id];
      most = std::max(most,
                      has_own_processor(device) ? work : (on_cores[device.name.task] += work) / pool_.cores);
    }
    return most;
  }

  SimulatedJob job_for(const Task& task) {
    const DeviceSpec& device = plan_.devices[task.device];
    SimulatedJob job{
        .host = device.name.task, .team = device.name.index % pool_.teams, .priority = task.priority};
    for (const TaskId before : task.predecessors) job.after.push_back(static_cast<int>(before.index()));
    switch (task.kind) {
      case TaskKind::compute: add_kernels(job, task); break;
      case TaskKind::enqueue: add_launches(job, task); break;
      case TaskKind::fence:
        await_streams(job, task);
        job.polled = true;
        break;
      case TaskKind::send:
        senders_[graph_.nodes[task.nodes[0]].as<Send>()->transfer] = TaskId(jobs_.size());
        break;
      case TaskKind::recv: add_transfer(job, graph_.nodes[task.nodes[0]].as<Recv>()->transfer); break;
      case TaskKind::control: add_regions(job, graph_.nodes[task.nodes[0]]); break;
    }
    return job;
  }

  void await_streams(SimulatedJob& job, const Task& task) const {
    for (const TaskId before : task.predecessors) {
      if (schedule_.tasks[before].kind == TaskKind::enqueue)
        job.finished.push_back(static_cast<int>(before.index()));
    }
  }

  SimulatedKernel kernel_for(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const DeviceSpec& device = plan_.devices[node.device];
    SimulatedKernel kernel{costs_.time_of(graph_, node, device), schedule_.nodes[id].threads};
    if (const auto* delay = node.as<Delay>()) kernel.sleeps = !delay->busy || has_own_processor(device);
    const double bytes =
        kernel.threads > 1 && hardware_.memory_bytes_per_us > 0 ? work_of(graph_, node).bytes : 0;
    if (bytes > cache_bytes)
      kernel.time.floor_us = std::min(kernel.time.alone_us, bytes / hardware_.memory_bytes_per_us);
    return kernel;
  }

  /// Consecutive single-threaded kernels are merged into one, which saves the simulator most of its events.
  void append(SimulatedJob& job, DeviceId device, const SimulatedKernel& kernel) {
    if (!kernel.sleeps) total_.work_us[device] += kernel.time.alone_us;
    const auto is_lone = [&](const SimulatedKernel& other) {
      return other.threads == 1 &&
             (job.kind != SimulatedJob::Kind::compute || other.time.best_threads(pool_.cores) == 1);
    };
    if (job.kernels.empty() || !is_lone(kernel) || !is_lone(job.kernels.back()) ||
        job.kernels.back().sleeps != kernel.sleeps)
      return job.kernels.push_back(kernel);
    job.kernels.back().time = Timing::fixed(job.kernels.back().time.alone_us + kernel.time.alone_us);
  }

  void add_kernels(SimulatedJob& job, const Task& task) {
    job.kind = SimulatedJob::Kind::compute;
    job.offered = task.offered;
    for (const NodeId id : task.nodes) append(job, task.device, kernel_for(id));
    append(job, task.device, {Timing::fixed(task_us)});
  }

  void add_launches(SimulatedJob& job, const Task& task) {
    const DeviceSpec& device = plan_.devices[task.device];
    job.kind = SimulatedJob::Kind::enqueue;
    job.stream = streams_.try_emplace({task.device, task.stream}, streams_.size()).first->second;
    job.launch_us =
        device.rates.launch_us * (task.slots.empty() ? static_cast<double>(task.nodes.size()) : 1);
    await_streams(job, task);
    if (!has_own_processor(device)) {
      for (const NodeId id : task.nodes) append(job, task.device, kernel_for(id));
      return;
    }
    // Streams hide each other's launches and delays, but not each other's work.
    job.gpu = static_cast<int>(task.device.index());
    std::map<int, double> stream_ends;
    std::vector<double> ends;
    double work = 0;
    for (size_t k = 0; k < task.nodes.size(); ++k) {
      const SimulatedKernel kernel = kernel_for(task.nodes[k]);
      const CaptureSlot slot = task.slots.empty() ? CaptureSlot() : task.slots[k];
      double& end = stream_ends[slot.stream];
      for (const int before : slot.after) end = std::max(end, ends[before]);
      ends.push_back(end += kernel.time.alone_us);
      if (!kernel.sleeps) work += std::max(0.0, kernel.time.alone_us - device.rates.launch_us);
    }
    append(job, task.device, {Timing::fixed(std::max(0.0, std::ranges::max(ends) - work)), 1, true});
    append(job, task.device, {Timing::fixed(work)});
  }

  void await_sender(SimulatedJob& job, TransferId transfer) const {
    const auto sender = senders_.find(transfer);
    if (sender == senders_.end()) return;
    job.after.push_back(static_cast<int>(sender->second.index()));
    await_streams(job, schedule_.tasks[sender->second]);
  }

  /// A GPU, and a host's network card, has one port in each direction.
  int port(DeviceName owner, bool outgoing) {
    return ports_.try_emplace({owner, outgoing}, ports_.size()).first->second;
  }

  void add_transfer(SimulatedJob& job, TransferId id) {
    const Transfer& transfer = plan_.program.transfers[id];
    if (transfer.collective) return add_collective(job, transfer);
    const DeviceSpec& from = plan_.devices[transfer.from];
    const DeviceSpec& to = plan_.devices[transfer.to];
    const Link link = hardware_.link(from, to);
    const auto bytes = static_cast<double>(transfer.bytes);
    const bool remote = from.name.task != to.name.task;
    await_sender(job, id);
    total_.transfer_us += link.time_us(bytes);
    if (!remote && !from.asynchronous && !to.asynchronous) {
      job.kind = SimulatedJob::Kind::compute;
      job.kernels = {{Timing::fixed(link.time_us(bytes))}};
      return;
    }
    job.polled = true;
    job.latency_us = link.latency_us;
    job.busy_us = bytes / link.bytes_per_us;
    if (remote || from.asynchronous)
      job.from_port = port(remote ? DeviceName{.task = from.name.task} : from.name, true);
    if (remote || to.asynchronous)
      job.to_port = port(remote ? DeviceName{.task = to.name.task} : to.name, false);
  }

  /// A collective runs at the pace of the slowest link between neighbouring members.
  void add_collective(SimulatedJob& job, const Transfer& transfer) {
    const int members = transfer.collective->members;
    const auto member = [&](int rank) {
      return TransferId(transfer.collective->first.index() + rank % members);
    };
    const auto device = [&](int rank) -> const DeviceSpec& {
      return plan_.devices[plan_.program.transfers[member(rank)].from];
    };
    for (int rank = 0; rank < members; ++rank) {
      await_sender(job, member(rank));
      job.busy_us = std::max(job.busy_us, reduce_scatter_us(hardware_.link(device(rank), device(rank + 1)),
                                                            members, static_cast<double>(transfer.bytes)));
    }
    if (transfer.collective->kind == Collective::Kind::all_reduce) job.busy_us *= 2;
    job.polled = true;
    job.from_port = port(plan_.devices[transfer.from].name, true);
    total_.transfer_us += job.busy_us / members;
  }

  /// Returns the total prediction for all the runs of a loop's or a branch's regions.
  Prediction regions_of_node(const Node& owner) const {
    const std::vector<RegionId> regions = regions_of(owner);
    Prediction all = nothing();
    for (size_t side = 0; side < regions.size(); ++side) {
      Prediction once = Predictor(plan_, regions[side], costs_, hardware_, pool_).run();
      once.step_us += task_us;
      const std::optional<double> runs =
          costs_.measured ? costs_.measured->runs_of(owner, side) : std::nullopt;
      if (!runs && once.step_us < all.step_us) continue;
      if (!runs) all = nothing();
      add(all, once, runs.value_or(1));
    }
    return all;
  }

  void add_regions(SimulatedJob& job, const Node& owner) {
    Prediction all = regions_of_node(owner);
    double work = 0;
    for (const DeviceId id : plan_.devices.ids()) {
      const DeviceSpec& device = plan_.devices[id];
      if (!device.asynchronous && device.name.task == job.host && device.name.index % pool_.teams == job.team)
        work += all.work_us[id];
    }
    // Regions that mostly wait for other devices leave the thread to other work.
    if (work < all.step_us / 2) {
      job.latency_us = all.step_us;
    } else {
      const auto threads = static_cast<int>(std::ceil(work / std::max(all.step_us, task_us)));
      // The regions' threads may belong to several nodes at once, and --intra-op does not limit that sum.
      const bool shares = threads > 1 && threads <= pool_.intra_op;
      job.kind = SimulatedJob::Kind::compute;
      job.kernels = {
          {shares ? Timing{work, 0, work, all.step_us} : Timing::fixed(all.step_us), shares ? threads : 1}};
      region_paths_[jobs_.size()] = all.critical_path_us;
    }
    all.step_us = all.critical_path_us = 0;
    add(total_, all, 1);
  }

  const Plan& plan_;
  const Graph& graph_;
  const Schedule& schedule_;
  const CostTable& costs_;
  const Hardware& hardware_;
  const SimulatedPool& pool_;
  Prediction total_;
  std::vector<SimulatedJob> jobs_;  ///< There is one job for each task.
  std::map<TransferId, TaskId> senders_;
  std::map<std::pair<DeviceId, int>, int> streams_;
  std::map<std::pair<DeviceName, bool>, int> ports_;
  std::map<size_t, double> region_paths_;  ///< It holds the critical path of each loop's or branch's job.
};

}  // namespace

Prediction predict(const Plan& plan, const CostTable& costs, const Hardware& hardware,
                   const SimulatedPool& pool) {
  return Predictor(plan, {}, costs, hardware, pool).run();
}

std::vector<SimulatedJob> jobs_of(const Plan& plan, RegionId region, const CostTable& costs,
                                  const Hardware& hardware, const SimulatedPool& pool) {
  return Predictor(plan, region, costs, hardware, pool).take_jobs();
}

}  // namespace graphrun
