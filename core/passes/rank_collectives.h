// Collectives among processes. Each is a Send and a Recv on a CPU of every process that takes part; a GPU's
// value gets there and back by ordinary transfers.
#pragma once

#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "core/device/spec.h"
#include "core/passes/collectives.h"

namespace graphrun {

/// Returns the device through which `device` reaches other processes: itself if it is a CPU, or else its
/// process's cpu:0.
DeviceId gateway_of(const DeviceSpecs& devices, DeviceId device);

/// Each call returns the result for the process that `like` is in, and calls with the same values share one
/// collective. A call returns a null id if the values are in one process, or no collective of MPI's fits.
class RankCollectives {
 public:
  RankCollectives(Program& program, const DeviceSpecs& devices, Rewriter& rewriter)
      : program_(program), devices_(devices), rewriter_(rewriter) {}

  ValueId all_reduce(const AllReduce& how, std::span<const ValueId> values, const Node& like);

  /// Returns shard `part` of the combination, flattened.
  ValueId reduce_scatter(const AllReduce& how, std::span<const ValueId> values, int part, const Node& like);

  /// Returns the whole value that the shards make up.
  ValueId all_gather(std::span<const ValueId> shards, const Dims& dims, const Node& like);

 private:
  using Members = std::map<int, CollectiveEnds>;  ///< The key is the process's rank.
  using Key = std::tuple<Collective::Kind, Combiner, std::vector<ValueId>>;

  int task_of(ValueId value) const;
  bool spans_ranks(std::span<const ValueId> values, const Node& like) const;
  bool has_one_for_each_rank(std::span<const ValueId> values, int64_t count) const;
  Members emit(Collective::Kind kind, Combiner combiner, std::span<const ValueId> values, const Type& whole,
               const Node& like);
  ValueId claim(const Members& members, const Node& like);

  Program& program_;
  const DeviceSpecs& devices_;
  Rewriter& rewriter_;
  std::map<Key, Members> made_;
};

}  // namespace graphrun
