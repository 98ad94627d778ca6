#include "core/cost/measured.h"

#include <bit>

#include "core/base/hash.h"
#include "core/cost/cost.h"

namespace graphrun {
namespace {

uint64_t key_of(const DeviceSpec& device) {
  return hash_mix(hash_text(device.model), static_cast<uint64_t>(device.name.kind));
}

uint64_t key_of(const DeviceSpec& device, OriginId origin) {
  return hash_mix(key_of(device), origin.index());
}

uint64_t key_of(const Graph& graph, const Node& node, const DeviceSpec& device) {
  const Work work = work_of(graph, node);
  uint64_t key = hash_mix(key_of(device, node.origin), node.primitive.index());
  for (const double amount : {work.matmul_flops, work.simple_ops, work.bytes})
    key = hash_mix(key, std::bit_cast<uint64_t>(amount));
  return key;
}

uint64_t key_of(const Node& owner, size_t side) {
  return hash_mix(hash_mix(owner.origin.index(), owner.primitive.index()), side);
}

}  // namespace

void MeasuredCosts::add_kernel(const Graph& graph, const Node& node, const DeviceSpec& device,
                               const Timing& time) {
  models_.insert(key_of(device));
  if (!kernels_.emplace(key_of(graph, node, device), time).second) return;
  const double estimate = estimate_us(graph, node, device.rates);
  for (const OriginId origin : node.origins()) {
    Ratio& correction = corrections_[key_of(device, origin)];
    correction.above += time.alone_us;
    correction.below += estimate;
  }
}

std::optional<Timing> MeasuredCosts::time_of(const Graph& graph, const Node& node,
                                             const DeviceSpec& device) const {
  if (const auto found = kernels_.find(key_of(graph, node, device)); found != kernels_.end())
    return found->second;
  const auto found = corrections_.find(key_of(device, node.origin));
  if (found == corrections_.end() || found->second.below <= 0) return std::nullopt;
  return estimate_time(graph, node, device.rates).scaled(found->second.above / found->second.below);
}

bool MeasuredCosts::covers(const DeviceSpec& device) const { return models_.contains(key_of(device)); }

void MeasuredCosts::add_runs(const Node& owner, size_t side, double entries, double runs) {
  Ratio& ratio = runs_[key_of(owner, side)];
  ratio.above += runs;
  ratio.below += entries;
}

std::optional<double> MeasuredCosts::runs_of(const Node& owner, size_t side) const {
  const auto found = runs_.find(key_of(owner, side));
  if (found == runs_.end() || found->second.below <= 0) return std::nullopt;
  return found->second.above / found->second.below;
}

}  // namespace graphrun
