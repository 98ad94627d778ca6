#include "core/cost/simulator.h"

#include <deque>
#include <limits>
#include <list>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

namespace graphrun {
namespace {

using Kind = SimulatedJob::Kind;

constexpr int none = -1;

/// The operating system adds about this much to any sleep.
constexpr double timer_slack_us = 50;

/// A worker that holds an inter-op slot, or a stream with work.
struct Runner {
  int job = none;
  size_t kernel = 0;
  double left = 1;         ///< This share of the kernel remains.
  double overhead_us = 0;  ///< This time must pass before the kernel goes on.
  int helpers = 0;
  double remaining_us = 0;  ///< The kernel ends after this long, at the present speed.
  double speed = 1;

  // Only a worker uses these fields.
  int host = 0;
  int team = 0;
  std::list<int> cheap;
  int kept = none;
};

struct Team {
  int workers = 0;
  int cores = 0;
  std::vector<double> idle_since;  ///< It has an entry for each idle worker, the latest last.
  std::priority_queue<std::pair<double, int>> queue;
};

struct Host {
  std::vector<Team> teams;
  int free_slots = 0;
  int watching = 0;
  double last_noticed = 0;
  double launches_until = 0;
  std::deque<int> unnoticed;  ///< These jobs have ended, but no worker has been free to poll.
};

struct Stream {
  std::deque<int> jobs;
  bool busy = false;
  double idle_since = -1;
};

struct Progress {
  std::vector<int> successors;
  std::vector<int> awaiting_finish;
  size_t unmet = 0;       ///< This many jobs of `after` are not complete.
  size_t unfinished = 0;  ///< It counts the running jobs of `finished`, plus 1 until the job is launched.
  double watched_since = 0;
};

class Simulator {
 public:
  Simulator(const std::vector<SimulatedJob>& jobs, const SimulatedPool& pool)
      : jobs_(jobs), pool_(pool), progress_(jobs.size()) {
    int gpus = 0;
    for (int id = 0; id < std::ssize(jobs); ++id) {
      const SimulatedJob& job = jobs[id];
      for (const int before : job.after) progress_[before].successors.push_back(id);
      for (const int before : job.finished) progress_[before].awaiting_finish.push_back(id);
      progress_[id].unmet = job.after.size();
      progress_[id].unfinished = job.finished.size() + 1;
      while (std::ssize(hosts_) <= job.host) add_host();
      gpus = std::max(gpus, job.gpu + 1);
    }
    loads_.resize(hosts_.size() + gpus);
  }

  double run() {
    for (int host = 0; host < std::ssize(hosts_); ++host) {
      Runner& first = start_worker(host, 0);
      first.overhead_us = 0;
      for (int id = 0; id < std::ssize(jobs_); ++id) {
        if (jobs_[id].host == host && jobs_[id].after.empty()) ready_.push_back(id);
      }
      work_through(&first);
      if (!take_next(first)) retire(std::prev(runners_.end()));
    }
    for (dispatch(); !runners_.empty() || !timers_.empty(); dispatch()) advance();
    return now_;
  }

 private:
  enum class TimerKind : uint8_t { launched, arrived, polled };
  using Timer = std::tuple<double, int, TimerKind>;

  void add_host() {
    Host& host =
        hosts_.emplace_back(Host{.teams = std::vector<Team>(pool_.teams), .free_slots = pool_.inter_op});
    for (int worker = 0; worker < pool_.workers; ++worker) {
      Team& team = host.teams[worker % pool_.teams];
      ++team.workers;
      team.cores += worker < pool_.cores ? 1 : 0;
      team.idle_since.push_back(0);
    }
  }

  // ---- Workers

  /// Takes an idle worker, and returns how long it needs to start.
  double wake(const Host& host, Team& team) const {
    const double idle_us = now_ - team.idle_since.back();
    team.idle_since.pop_back();
    return idle_us > (host.watching > 0 ? pool_.poll_spin_us : pool_.spin_us) ? pool_.wake_us
                                                                              : pool_.handoff_us;
  }

  Runner& start_worker(int host, int team) {
    --hosts_[host].free_slots;
    return runners_.emplace_back(
        Runner{.overhead_us = wake(hosts_[host], hosts_[host].teams[team]), .host = host, .team = team});
  }

  void retire(std::list<Runner>::iterator runner) {
    ++hosts_[runner->host].free_slots;
    hosts_[runner->host].teams[runner->team].idle_since.push_back(now_);
    runners_.erase(runner);
  }

  /// Of equal priorities, the earlier job goes first.
  void offer(int id) { hosts_[jobs_[id].host].teams[jobs_[id].team].queue.emplace(jobs_[id].priority, -id); }

  /// Gives the worker its next job, or returns false if there is none.
  bool take_next(Runner& worker) {
    auto& queue = hosts_[worker.host].teams[worker.team].queue;
    worker.kernel = 0;
    if (!worker.cheap.empty()) {
      if (worker.kept != none) offer(std::exchange(worker.kept, none));
      worker.job = worker.cheap.front();
      worker.cheap.pop_front();
    } else if (worker.kept != none) {
      worker.job = std::exchange(worker.kept, none);
    } else if (!queue.empty()) {
      worker.job = -queue.top().second;
      queue.pop();
    } else {
      return false;
    }
    return true;
  }

  /// Idle workers poll, take offered jobs, and join kernels, in that order.
  void dispatch() {
    for (int index = 0; index < std::ssize(hosts_); ++index) {
      Host& host = hosts_[index];
      const auto poller =
          std::ranges::find_if(host.teams, [](const Team& t) { return !t.idle_since.empty(); });
      if (poller == host.teams.end() || host.unnoticed.empty()) continue;
      poller->idle_since.back() = now_;
      notice(host);
    }
    for (int index = 0; index < std::ssize(hosts_); ++index) {
      for (int number = 0; number < pool_.teams; ++number) {
        const Team& team = hosts_[index].teams[number];
        while (!team.queue.empty() && !team.idle_since.empty() && hosts_[index].free_slots > 0)
          take_next(start_worker(index, number));
      }
    }
    for (Runner& runner : runners_) {
      if (jobs_[runner.job].kind == Kind::compute) lend_helpers(runner);
    }
  }

  void lend_helpers(Runner& owner) {
    const SimulatedKernel& kernel = jobs_[owner.job].kernels[owner.kernel];
    Team& team = hosts_[owner.host].teams[owner.team];
    const int most = std::min({kernel.threads, pool_.intra_op, team.cores});
    while (owner.helpers + 1 < most && team.workers - std::ssize(team.idle_since) < team.cores) {
      const double late_us = wake(hosts_[owner.host], team);
      const double before = kernel.time.on(++owner.helpers);
      const double after = kernel.time.on(owner.helpers + 1);
      // A kernel's time on several threads already allows for helpers that were spinning.
      if (late_us > pool_.handoff_us && after < before)
        owner.overhead_us += std::min(late_us, owner.left * before) * (1 - after / before);
    }
  }

  // ---- Jobs

  void complete(int id) {
    for (const int next : progress_[id].successors) {
      if (--progress_[next].unmet == 0) ready_.push_back(next);
    }
  }

  /// Starts or queues the jobs that have become ready. `worker`, if not null, made them ready.
  void work_through(Runner* worker) {
    for (; !ready_.empty(); ready_.pop_front()) {
      const int id = ready_.front();
      const SimulatedJob& job = jobs_[id];
      Host& host = hosts_[job.host];
      const bool own = worker != nullptr && worker->host == job.host;
      if (job.kind == Kind::compute) {
        place(id, own && worker->team == job.team ? worker : nullptr);
      } else if (job.kind == Kind::enqueue) {
        streams_[job.stream].jobs.push_back(id);
        timers_.emplace(std::max(now_, host.launches_until), id, TimerKind::launched);
        host.launches_until = std::max(now_, host.launches_until) + job.launch_us;
        if (own) worker->overhead_us += job.launch_us;
        complete(id);
      } else if (job.polled || job.latency_us + job.busy_us > 0) {
        host.watching += job.polled ? 1 : 0;
        progress_[id].watched_since = now_;
        release(id);
      } else {
        complete(id);
      }
    }
  }

  void place(int id, Runner* worker) {
    if (worker != nullptr && !jobs_[id].offered) return worker->cheap.push_back(id);
    if (worker != nullptr && (worker->kept == none || jobs_[worker->kept].priority < jobs_[id].priority))
      std::swap(worker->kept, id);
    if (id != none) offer(id);
  }

  /// Meets one of the conditions of an enqueued job or a passage, and starts the job if that was the last.
  void release(int id) {
    const SimulatedJob& job = jobs_[id];
    if (--progress_[id].unfinished > 0) return;
    if (job.kind == Kind::enqueue) return start_stream(streams_[job.stream]);
    double end = now_ + job.busy_us;
    for (const int port : {job.from_port, job.to_port}) {
      if (port != none) end = std::max(end, ports_[port] = std::max(now_, ports_[port]) + job.busy_us);
    }
    timers_.emplace(end + job.latency_us, id, TimerKind::arrived);
  }

  void start_stream(Stream& stream) {
    if (stream.busy || stream.jobs.empty() || progress_[stream.jobs.front()].unfinished > 0) return;
    const int id = stream.jobs.front();
    stream.jobs.pop_front();
    stream.busy = true;
    const bool asleep = jobs_[id].gpu == none && stream.idle_since < now_;
    runners_.push_back({.job = id, .overhead_us = asleep ? pool_.wake_us : 0});
  }

  void fire(int id, TimerKind kind) {
    Host& host = hosts_[jobs_[id].host];
    if (kind == TimerKind::launched) return release(id);
    if (!jobs_[id].polled) {
      complete(id);
      return work_through(nullptr);
    }
    const double waited = now_ - std::max(host.last_noticed, progress_[id].watched_since);
    if (kind == TimerKind::polled || waited < pool_.poll_spin_us) return host.unnoticed.push_back(id);
    timers_.emplace(now_ + (std::min(waited / 8, pool_.longest_pause_us) + timer_slack_us) / 2, id,
                    TimerKind::polled);
  }

  void notice(Host& host) {
    for (; !host.unnoticed.empty(); host.unnoticed.pop_front()) {
      --host.watching;
      host.last_noticed = now_;
      complete(host.unnoticed.front());
    }
    work_through(nullptr);
  }

  // ---- Time

  size_t processor_of(const SimulatedJob& job) const {
    return job.gpu == none ? job.host : hosts_.size() + job.gpu;
  }

  /// Threads beyond the cores, and a GPU's streams, slow each other down. Returns the time to the next end.
  double set_speeds() {
    std::ranges::fill(loads_, 0);
    for (const Runner& runner : runners_) {
      const SimulatedJob& job = jobs_[runner.job];
      if (!job.kernels[runner.kernel].sleeps) loads_[processor_of(job)] += 1 + runner.helpers;
    }
    double soonest = std::numeric_limits<double>::infinity();
    for (Runner& runner : runners_) {
      const SimulatedJob& job = jobs_[runner.job];
      const SimulatedKernel& kernel = job.kernels[runner.kernel];
      const double capacity = job.gpu == none ? pool_.cores : 1;
      runner.speed = kernel.sleeps ? 1 : std::min(1.0, capacity / loads_[processor_of(job)]);
      runner.remaining_us =
          (runner.overhead_us + runner.left * kernel.time.on(1 + runner.helpers)) / runner.speed;
      soonest = std::min(soonest, runner.remaining_us);
    }
    return soonest;
  }

  /// Advances the clock to the next end of a kernel, or to the next timer.
  void advance() {
    const double soonest = set_speeds();
    const bool fires = !timers_.empty() && std::get<0>(timers_.top()) - now_ <= soonest;
    const double elapsed = fires ? std::max(0.0, std::get<0>(timers_.top()) - now_) : soonest;
    now_ += elapsed;
    ending_.clear();
    for (auto runner = runners_.begin(); runner != runners_.end(); ++runner) {
      if (runner->remaining_us <= elapsed) {
        ending_.push_back(runner);
        continue;
      }
      const double spent = std::min(runner->overhead_us, elapsed * runner->speed);
      const double working = runner->remaining_us * runner->speed - runner->overhead_us;
      runner->overhead_us -= spent;
      if (working > 0) runner->left *= std::max(0.0, 1 - (elapsed * runner->speed - spent) / working);
    }
    for (const auto runner : ending_) end_kernel(runner);
    if (!fires) return;
    const auto [time, id, kind] = timers_.top();
    timers_.pop();
    fire(id, kind);
  }

  void end_kernel(std::list<Runner>::iterator runner) {
    const int id = runner->job;
    const SimulatedJob& job = jobs_[id];
    std::vector<double>& idle = hosts_[runner->host].teams[runner->team].idle_since;
    idle.insert(idle.end(), std::exchange(runner->helpers, 0), now_);
    runner->left = 1;
    runner->overhead_us = 0;
    // Helpers leave before their owner starts its next kernel, so they join other runners' kernels first.
    runners_.splice(runners_.end(), runners_, runner);
    if (++runner->kernel < job.kernels.size()) return;
    if (job.kind == Kind::enqueue) {
      runners_.erase(runner);
      Stream& stream = streams_[job.stream];
      stream.busy = false;
      stream.idle_since = now_;
      for (const int next : progress_[id].awaiting_finish) release(next);
      return start_stream(stream);
    }
    complete(id);
    work_through(&*runner);
    if (runner->cheap.empty() && runner->kept == none) notice(hosts_[job.host]);
    if (!take_next(*runner)) retire(runner);
  }

  const std::vector<SimulatedJob>& jobs_;
  const SimulatedPool& pool_;
  std::vector<Progress> progress_;
  std::vector<Host> hosts_;
  std::map<int, Stream> streams_;
  std::map<int, double> ports_;  ///< It holds the time at which each port is free.
  std::list<Runner> runners_;    ///< They are ordered by the start of their kernels.
  std::vector<std::list<Runner>::iterator> ending_;
  std::vector<int> loads_;  ///< It counts the busy threads of each host, then the busy streams of each GPU.
  std::deque<int> ready_;
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
  double now_ = 0;
};

}  // namespace

double simulate(const std::vector<SimulatedJob>& jobs, const SimulatedPool& pool) {
  return Simulator(jobs, pool).run();
}

double critical_path_us(const std::vector<SimulatedJob>& jobs, int threads) {
  std::vector<double> ends;
  double longest = 0;
  for (const SimulatedJob& job : jobs) {
    double end = 0;
    for (const auto* earlier : {&job.after, &job.finished}) {
      for (const int before : *earlier) end = std::max(end, ends[before]);
    }
    end += job.busy_us + job.latency_us;
    for (const SimulatedKernel& kernel : job.kernels)
      end += kernel.time.on(job.kind == Kind::compute ? kernel.time.best_threads(threads) : 1);
    longest = std::max(longest, ends.emplace_back(end));
  }
  return longest;
}

}  // namespace graphrun
