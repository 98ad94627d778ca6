// A projection is one rank's part of a plan that all the ranks share. Like the plan, it is pure data.
//
// Every rank walks all the tasks, and another rank's kernels take no time. So each keeps the whole order of
// the plan among its own tasks, which the memory plan relies on. Once a transfer's Send and Recv have both
// been reached, its source sends and its destination receives, and on both the Recv ends when that has.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/plan/plan.h"

namespace graphrun {

/// Returns a segment's position in Plan::segment_ids().
inline size_t segment_index(RegionId region) { return region ? region.index() + 1 : 0; }

/// This says what a rank does when it comes to a task.
enum class Duty : uint8_t {
  run,    ///< It does what a single process would.
  skip,   ///< It only passes the turn on, since the work is another rank's.
  cross,  ///< The task is a Recv that involves another rank. It waits for its Send, and copies nothing
          ///< itself.
};

/// Sends meet the receives of the same tag in order.
struct RankSend {
  std::vector<int> to;
  int tag = 0;
  int64_t bytes = 0;
};

struct RankReceive {
  int from = 0;
  int tag = 0;
  int64_t bytes = 0;
};

/// This is one rank's share of a collective.
struct RankCollective {
  Collective::Kind kind = Collective::Kind::all_reduce;
  Combiner combiner = Combiner::sum;
  DType dtype = DType::float32;
  int64_t count = 0;           ///< The whole value has this many elements.
  std::vector<int> members;    ///< These ranks take part, in the order of their parts.
  std::vector<int64_t> parts;  ///< Each member's part has this many elements, unless it is an all_reduce.
  int lane = 0;                ///< The same members start the collectives of one lane in the same order.
};

/// A Recv exchanges its value with other ranks, and a loop or a branch exchanges its condition.
struct PlannedExchange {
  TaskId task;
  std::variant<RankSend, RankReceive, RankCollective> how;
  std::string name;  ///< An error calls the exchange this.
  TaskId after;      ///< A collective may start only once this task's collective has, if there is one.
};

struct ProjectedSegment {
  IdVector<TaskId, Duty> duties;
  std::vector<PlannedExchange> exchanges;  ///< The members of collectives all list them in the same order.
};

/// It has an entry for each of Plan::segment_ids().
using Projection = std::map<RegionId, ProjectedSegment>;

/// Returns the part of `plan` that falls to `rank`. A single process runs every task, and exchanges nothing.
Projection project(const Plan& plan, int rank);

}  // namespace graphrun
