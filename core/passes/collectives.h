// Collectives in terms of views and maps. Whatever crosses devices becomes a transfer in partition().
#pragma once

#include <span>
#include <vector>

#include "core/ir/rewriter.h"

namespace graphrun {

/// One of `parts` runs of a tensor's elements, in row-major order. The first count mod parts are one longer.
struct Shard {
  int64_t first = 0;
  int64_t count = 0;
};

Shard shard_of(int64_t count, int part, int parts);

/// What one member of a collective offers, and the origin and the device of its Send and its Recv.
struct Contribution {
  ValueId value;
  OriginId origin;
  DeviceId device;
};

struct CollectiveEnds {
  NodeId send;
  NodeId recv;
  ValueId result;
};

/// Appends a transfer, a Send and a Recv for each member. It fills in `first` and `members` of `collective`.
std::vector<CollectiveEnds> emit_collective(Program& program, Graph& graph, Collective collective,
                                            std::span<const Contribution> members, const Type& whole);

/// These functions append to the rewriter's new graph, with the origin and the device of `like`.

/// Emits the shard of `value`, as a view on the device where `value` is.
ValueId emit_shard(Rewriter& rewriter, ValueId value, Shard shard, const Node& like);

/// Emits `total` divided by `count`.
ValueId emit_mean(Rewriter& rewriter, ValueId total, size_t count, const Node& like);

/// Combines `values` in their order, so that every replica gets the same bits.
ValueId emit_combination(Rewriter& rewriter, const AllReduce& how, std::span<const ValueId> values,
                         const Node& like);

/// Emits one shard of the combination, which is a replica's part of a reduce-scatter.
ValueId emit_combined_shard(Rewriter& rewriter, const AllReduce& how, std::span<const ValueId> values,
                            int part, const Node& like);

/// Concatenates the shards, and reshapes the whole to `dims`.
ValueId emit_gathered(Rewriter& rewriter, std::vector<ValueId> shards, const Dims& dims, const Node& like);

}  // namespace graphrun
