#include "core/cost/thread_caps.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "core/base/hash.h"

namespace graphrun {
namespace {

using Jobs = std::vector<SimulatedJob>;
using Caps = std::vector<int>;

/// Returns, for each job, whether it comes after all the earlier ones and before all the later ones.
std::vector<bool> find_lone_jobs(const Jobs& jobs) {
  const auto count = static_cast<int>(jobs.size());
  std::vector<int> first_follower(count, count);
  std::vector<bool> lone(count);
  for (int id = count - 1, reach = count; id >= 0; --id) {
    lone[id] = reach >= id;
    for (const int before : jobs[id].after) first_follower[before] = id;
    reach = std::min(reach, jobs[id].after.empty() ? -1 : std::ranges::max(jobs[id].after));
  }
  for (int id = 0, reach = 0; id < count; ++id) {
    lone[id] = lone[id] && reach <= id;
    reach = std::max(reach, first_follower[id]);
  }
  return lone;
}

/// Returns the fork's jobs, renumbered and without their edges to other jobs.
Jobs cut_out(const Jobs& all, const Fork& fork) {
  const auto first = static_cast<int>(fork.first);
  Jobs jobs(all.begin() + first, all.begin() + static_cast<int>(fork.end));
  for (SimulatedJob& job : jobs) {
    for (std::vector<int>* earlier : {&job.after, &job.finished}) {
      std::erase_if(*earlier, [&](int id) { return id < first; });
      for (int& id : *earlier) id -= first;
    }
  }
  return jobs;
}

struct Window {
  double start = 0;
  double end = 0;
  double work = 0;
};

/// With a thread for each job, a job may run anywhere between its earliest start and its latest end.
std::vector<Window> windows_of(const Jobs& jobs) {
  std::vector<Window> windows(jobs.size());
  double length = 0;
  for (size_t id = 0; id < jobs.size(); ++id) {
    Window& window = windows[id];
    window.work = jobs[id].busy_us + jobs[id].latency_us;
    for (const SimulatedKernel& kernel : jobs[id].kernels) window.work += kernel.time.alone_us;
    for (const int before : jobs[id].after)
      window.start = std::max(window.start, windows[before].start + windows[before].work);
    length = std::max(length, window.start + window.work);
  }
  for (Window& window : windows) window.end = length;
  for (size_t id = jobs.size(); id-- > 0;) {
    for (const int before : jobs[id].after)
      windows[before].end = std::min(windows[before].end, windows[id].end - windows[id].work);
  }
  return windows;
}

/// Spreads each job's work evenly over its window, and returns its share (0 to 1) of all the work there.
std::vector<double> shares_of(const Jobs& jobs) {
  const std::vector<Window> windows = windows_of(jobs);
  std::vector<size_t> counted;
  for (size_t id = 0; id < jobs.size(); ++id) {
    if (jobs[id].offered && windows[id].end > windows[id].start) counted.push_back(id);
  }
  // An entry first holds the change in a team's density at a moment, and later the work spread before it.
  std::map<std::tuple<int, int, double>, double> timeline;
  const auto at = [&](size_t id, double moment) -> double& {
    return timeline[{jobs[id].host, jobs[id].team, moment}];
  };
  for (const size_t id : counted) {
    const double density = windows[id].work / (windows[id].end - windows[id].start);
    at(id, windows[id].start) += density;
    at(id, windows[id].end) -= density;
  }
  double density = 0;
  double work = 0;
  double last = 0;
  for (auto& [key, entry] : timeline) {
    work += density * (std::get<double>(key) - last);
    last = std::get<double>(key);
    density += std::exchange(entry, work);
  }
  std::vector<double> shares(jobs.size(), 1);
  for (const size_t id : counted) {
    const double beside = at(id, windows[id].end) - at(id, windows[id].start);
    if (beside > windows[id].work) shares[id] = windows[id].work / beside;
  }
  return shares;
}

class CapSearch {
 public:
  CapSearch(Jobs jobs, const SimulatedPool& pool) : jobs_(std::move(jobs)), pool_(pool) {
    for (size_t id = 0; id < jobs_.size(); ++id) {
      for (SimulatedKernel& kernel : jobs_[id].kernels) {
        if (jobs_[id].offered && kernel.threads > 1) claims_.push_back({&kernel, id, kernel.threads});
      }
    }
  }

  /// Fills in the fork's times and caps.
  void run(Fork& fork, size_t most_tries) {
    if (claims_.empty()) return;
    fork.before_us = best_us_ = simulate(jobs_, pool_);
    for (const Claim& claim : claims_) best_.push_back(claim.wanted);
    try_shares();
    climb(most_tries);
    fork.after_us = best_us_;
    fork.caps = best_;
  }

 private:
  struct Claim {
    SimulatedKernel* kernel;
    size_t job;
    int wanted;
  };

  void consider(Caps caps) {
    for (size_t k = 0; k < caps.size(); ++k)
      claims_[k].kernel->threads = caps[k] = std::clamp(caps[k], 1, claims_[k].wanted);
    if (caps == best_) return;
    const double time = simulate(jobs_, pool_);
    if (time >= best_us_) return;
    best_us_ = time;
    best_ = std::move(caps);
  }

  void try_shares() {
    constexpr double rounding_error = 1e-3;
    const std::vector<double> shares = shares_of(jobs_);
    // If the caps add up to a little more than the threads, a branch that ends early leaves none idle.
    for (const double oversubscription : {1.5, 1.25, 1.0}) {
      Caps caps;
      for (const Claim& claim : claims_) {
        caps.push_back(static_cast<int>(
            std::ceil(shares[claim.job] * oversubscription * pool_.intra_op - rounding_error)));
      }
      consider(std::move(caps));
    }
  }

  /// Climbs by random tries. Each moves the caps of up to three kernels or jobs, by a large or a small
  /// amount, and is kept if it shortens the simulated time.
  void climb(size_t most_tries) {
    constexpr size_t tries_per_claim = 100;
    uint64_t state = 0;
    const auto draw = [&](size_t count) { return hash_mix(++state, 0) % count; };
    for (size_t attempt = 0; attempt < std::min(most_tries, tries_per_claim * claims_.size()); ++attempt) {
      Caps caps = best_;
      for (size_t moves = 1 + draw(3); moves > 0; --moves) {
        const size_t chosen = draw(claims_.size());
        const bool whole_job = draw(2) == 0;
        const int sign = draw(2) == 0 ? 1 : -1;
        const int divisor = 1 << draw(5);
        for (size_t k = 0; k < caps.size(); ++k) {
          if (whole_job ? claims_[k].job == claims_[chosen].job : k == chosen)
            caps[k] += sign * std::max(1, caps[k] / (sign > 0 ? divisor : divisor + 1));
        }
      }
      consider(std::move(caps));
    }
  }

  Jobs jobs_;
  const SimulatedPool& pool_;
  std::vector<Claim> claims_;
  Caps best_;
  double best_us_ = 0;
};

}  // namespace

std::vector<Fork> cap_threads(const Jobs& jobs, const SimulatedPool& pool, bool thorough) {
  // A cap leaves cores idle where a cost is wrong, so it must be predicted to gain at least this share.
  constexpr double least_gain = 0.01;
  // The budget counts simulated kernels, not seconds, so that the result does not depend on the machine.
  constexpr size_t budget = 250'000;
  size_t kernels = jobs.size();
  for (const SimulatedJob& job : jobs) kernels += job.kernels.size();
  const std::vector<bool> lone = find_lone_jobs(jobs);
  std::vector<Fork> forks;
  for (size_t first = 0; first < jobs.size(); ++first) {
    if (lone[first]) continue;
    Fork fork{first, first};
    while (fork.end < jobs.size() && !lone[fork.end]) ++fork.end;
    CapSearch(cut_out(jobs, fork), pool).run(fork, thorough ? budget / kernels : 0);
    first = fork.end;
    if (fork.after_us < fork.before_us * (1 - least_gain)) forks.push_back(std::move(fork));
  }
  return forks;
}

}  // namespace graphrun
