// The plans of one session share what they fold from the model's weights.
//
// A folded weight is known by where it came from: the primitive that made it, and that primitive's inputs,
// back to the model's own tensors. Plans that fold alike therefore get the very same tensor, which a device
// then packs or uploads only once.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/ir/primitive.h"

namespace graphrun {

/// Constants up to this many elements are compared by their contents, and so keep them. Larger ones are
/// compared by identity.
inline constexpr int64_t small_constant = 64;

/// A lineage says how a constant is made. There is only one object for each way.
struct Lineage {
  static constexpr int deepest = 64;  ///< Lineages are computed and destroyed by recursion.

  Primitive primitive;
  std::vector<std::shared_ptr<Lineage>> inputs;
  int depth = 0;
  bool computed = false;  ///< Some plan has folded it without an error.
  Tensor kept;            ///< This is its value, if a plan holds it and has not just folded it further.
};

using Lineages = std::vector<std::shared_ptr<Lineage>>;

/// One plan at a time may use this. It keeps nothing alive: each plan holds the lineages of its own weights.
class FoldedWeights {
 public:
  /// Returns the lineage of the result of `primitive`, which is a Constant for a tensor that was not folded.
  /// It is null if an input is, or if the chain is far longer than any that prepares a weight.
  std::shared_ptr<Lineage> find(const Primitive& primitive, Lineages inputs);

  /// Returns the tensor for the current plan to hold: that of an earlier plan if there is one, else `value`.
  const Tensor& keep(const std::shared_ptr<Lineage>& lineage, const Tensor& value);

  /// Returns what has been kept since the last call. It is found again for as long as the caller holds it.
  Lineages take_kept() { return std::exchange(kept_, {}); }

 private:
  std::unordered_multimap<uint64_t, std::weak_ptr<Lineage>> known_;
  size_t sweep_at_ = 0;  ///< The expired entries are dropped when there are this many in all.
  Lineages kept_;
};

/// Hashes a small tensor's contents, or a large one's identity.
uint64_t hash_of(const Tensor& tensor);

}  // namespace graphrun
