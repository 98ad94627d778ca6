// The ranks of a run agree on things between steps. Every rank makes these calls, in the same order.
#pragma once

#include <map>
#include <optional>

#include "core/exec/ranks.h"
#include "core/plan/plan.h"
#include "core/ranks/packet.h"
#include "core/workload/workload.h"

namespace graphrun {

/// Returns what each rank has packed. Refuses ranks that have come to different topics.
std::vector<std::string> all_gather(Ranks& ranks, std::string_view topic, const Packer& own);

/// Refuses, with `advice`, ranks whose `text` is not rank 0's.
void require_same(Ranks& ranks, std::string_view what, std::string_view text, std::string_view advice);

/// Refuses ranks that have read different graphs, weights or checkpoints. Files are hashed only if the ranks
/// do not all see the very same ones.
void require_same_model(Ranks& ranks);

/// Compares the hashes of the program, the tasks and the arenas.
void require_same_plan(Ranks& ranks, const Plan& plan);

/// Returns rank 0's answer. It is quick enough to ask before every step.
bool broadcast(Ranks& ranks, bool answer);

bool any_of_ranks(Ranks& ranks, bool answer);

/// Returns the longest hand-off that any rank has measured.
std::optional<double> agree_on_handoff(Ranks& ranks, std::optional<double> measured_us);

/// Each rank has timed its own nodes. This returns the times of all.
std::map<NodeKey, double> pool_times(Ranks& ranks, std::map<NodeKey, double> measured_us);

/// Returns, for each node, the largest count that any rank has.
std::map<OriginId, uint64_t> largest_of_ranks(Ranks& ranks, std::map<OriginId, uint64_t> counts);

/// Returns rank 0's tensor, on every rank.
Tensor broadcast(Ranks& ranks, Tensor tensor);

/// On rank 0, this returns the tensor of the lowest rank that has one, if any has.
Tensor gather_to_first(Ranks& ranks, Tensor tensor);

/// Rank 0 has read the given inputs. The others get their names and shapes, and a way to get the elements.
void announce_inputs(Ranks& ranks, const Model& model, WorkloadOptions& options);

Strings broadcast(Ranks& ranks, const Strings& names);

}  // namespace graphrun
