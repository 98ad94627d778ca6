#include "core/cost/hardware.h"

#include <algorithm>
#include <cmath>

namespace graphrun {

Link Hardware::link(const DeviceSpec& from, const DeviceSpec& to) const {
  if (const auto found = links.find({from.name, to.name}); found != links.end()) return found->second;
  if (from.name.task != to.name.task) return network;
  const auto local = links.find({{from.name.kind, from.name.index}, {to.name.kind, to.name.index}});
  if (local != links.end()) return local->second;
  for (const auto& [ends, alike] : links) {
    if (ends.first.task == ends.second.task && ends.first.kind == from.name.kind &&
        ends.second.kind == to.name.kind)
      return alike;
  }
  return {std::max(from.rates.link_latency_us, to.rates.link_latency_us),
          std::min(from.rates.link_bytes_per_us, to.rates.link_bytes_per_us)};
}

double reduce_scatter_us(const Link& link, int members, double bytes) {
  const double rounds = std::ceil(std::log2(members));
  return rounds * link.latency_us + bytes * (members - 1) / members / link.bytes_per_us;
}

}  // namespace graphrun
