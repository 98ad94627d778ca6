#include "core/passes/folded_weights.h"

#include <algorithm>

#include "core/base/hash.h"
#include "core/ir/printer.h"

namespace graphrun {

uint64_t hash_of(const Tensor& tensor) {
  if (tensor.count() > small_constant) return reinterpret_cast<uintptr_t>(tensor.identity());
  return hash_text({reinterpret_cast<const char*>(tensor.raw().data()), tensor.raw().size()});
}

std::shared_ptr<Lineage> FoldedWeights::find(const Primitive& primitive, Lineages inputs) {
  const auto* constant = std::get_if<Constant>(&primitive);
  uint64_t hash = constant != nullptr ? hash_of(constant->value) : hash_text(to_string(primitive));
  int depth = 0;
  for (const std::shared_ptr<Lineage>& input : inputs) {
    if (!input || input->depth == Lineage::deepest) return nullptr;
    depth = std::max(depth, input->depth + 1);
    hash = hash_mix(hash, reinterpret_cast<uintptr_t>(input.get()));
  }
  const auto [first, last] = known_.equal_range(hash);
  for (auto entry = first; entry != last; ++entry) {
    std::shared_ptr<Lineage> known = entry->second.lock();
    if (known && known->inputs == inputs && known->primitive == primitive) return known;
  }
  if (known_.size() >= sweep_at_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * known_.size() + 16;
  }
  auto fresh = std::make_shared<Lineage>(Lineage{primitive, std::move(inputs), depth});
  known_.emplace(hash, fresh);
  return fresh;
}

const Tensor& FoldedWeights::keep(const std::shared_ptr<Lineage>& lineage, const Tensor& value) {
  kept_.push_back(lineage);
  if (!lineage->kept) lineage->kept = value;
  return lineage->kept;
}

}  // namespace graphrun
