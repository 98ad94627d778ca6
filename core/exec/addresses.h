// One request's memory for one plan: its arenas and temporary variables, and the address of every operand
// of every node. The addresses are worked out once.
#pragma once

#include <vector>

#include "core/exec/loaded_plan.h"

namespace graphrun {

class Addresses {
 public:
  Addresses(const Plan& plan, const LoadedPlan& loaded, Runtime& runtime);

  /// Returns the addresses of the node's inputs, its outputs and a Write's target. The array never moves.
  std::byte* const* of(RegionId region, NodeId node) const {
    return &table_[starts_[segment_index(region)][node]];
  }

  std::byte* variable(VariableId id) const { return variables_[id]; }

  /// Makes `value` the main graph's parameter `index`, until another is bound. The plan must not be running.
  /// A tensor that is bound already is copied to a GPU again only if it may have been `refilled`.
  void bind(int index, const Tensor& value, bool refilled);

  /// Returns the main graph's result `index`, or no tensor if it is on another rank. On the host the tensor
  /// has the arena's own bytes, or a variable's, which the next step overwrites.
  Tensor result(size_t index) const;

  /// Returns whether that result lies in a variable that all requests share.
  bool is_shared(size_t index) const;

 private:
  /// A place is an address, or an offset into an input that is not bound yet.
  struct Place {
    std::byte* base = nullptr;
    int64_t offset = 0;
    int input = -1;  ///< It is an index into `inputs_`.
  };

  /// This is one parameter on one device.
  struct BoundInput {
    int index = 0;
    DeviceId device;
    Tensor value;
    Memory copy;                                      ///< A device with memory of its own needs it.
    std::vector<std::pair<size_t, int64_t>> patches;  ///< Each is a table entry and its offset.
  };

  IdVector<ValueId, Place> lay_out(RegionId region, const DeviceBytes& start,
                                   const std::vector<Place>& parameters);
  Place place_of_base(RegionId region, ValueId id, const DeviceBytes& start,
                      const std::vector<Place>& parameters);
  void append(const Place& place);

  const Plan& plan_;
  const LoadedPlan& loaded_;
  Runtime& runtime_;
  IdVector<DeviceId, Memory> arenas_;
  IdVector<VariableId, std::byte*> variables_;
  std::vector<Memory> temporaries_;
  std::vector<std::byte*> table_;
  std::vector<IdVector<NodeId, size_t>> starts_;
  size_t first_result_ = 0;
  std::vector<BoundInput> inputs_;
  std::vector<std::vector<size_t>> inputs_by_index_;
};

}  // namespace graphrun
