#include "core/trace/profile.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace graphrun {

std::vector<Site> profile_of(const Recording& recording) {
  std::map<std::tuple<std::string_view, Site::Kind, DeviceId, int>, size_t> rows;
  std::vector<Site> profile;
  for (const Site& site : recording.sites) {
    if (site.calls == 0 || (site.kind != Site::Kind::kernel && site.kind != Site::Kind::copy)) continue;
    const auto [entry, fresh] =
        rows.try_emplace({site.name, site.kind, site.device, site.replica}, profile.size());
    const double flops = site.flops * static_cast<double>(site.calls);
    if (fresh) {
      profile.push_back(site);
      profile.back().flops = flops;
      continue;
    }
    Site& row = profile[entry->second];
    if (site.total_us > row.total_us) row.kernel = site.kernel;
    // Kernels of one graph are parts of one call. Those of different graphs, or stages, are calls of their
    // own.
    row.calls = site.key.first == row.key.first && site.key != row.key ? std::max(row.calls, site.calls)
                                                                       : row.calls + site.calls;
    row.total_us += site.total_us;
    row.flops += flops;
    row.runs_inline &= site.runs_inline;
    for (const std::string& node : site.nodes) {
      if (std::ranges::find(row.nodes, node) == row.nodes.end()) row.nodes.push_back(node);
    }
  }
  std::ranges::stable_sort(profile, std::greater(), &Site::total_us);
  return profile;
}

}  // namespace graphrun
