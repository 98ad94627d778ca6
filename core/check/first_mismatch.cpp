#include "core/check/first_mismatch.h"

#include <algorithm>

namespace graphrun {

std::optional<FirstMismatch> find_first_mismatch(const Workload& workload,
                                                 std::span<const Comparison> comparisons) {
  const auto failed = std::ranges::find(comparisons, false, &Comparison::passed);
  if (failed == comparisons.end()) return std::nullopt;
  const IdVector<OriginId, Item>& items = workload.outline.items;
  IdVector<OriginId, bool> settled(items.size());
  for (const NamedUse& value : workload.also_fetched) settled[value.use.item] = true;

  FirstMismatch departure{workload.also_fetched[failed - comparisons.begin()].use.item};
  std::vector<OriginId> queue = {departure.item};
  const auto reach = [&](OriginId id) {
    if (settled[id]) return;
    settled[id] = true;
    queue.push_back(id);
    if (items[id].node != nullptr && items[id].op != "Constant") departure.unchecked.push_back(id);
  };
  for (size_t next = 0; next < queue.size();) {
    const Item& item = items[queue[next++]];
    for (const Source& source : item.sources) {
      if (const Use* use = std::get_if<Use>(&source)) reach(use->item);
    }
    for (const Use& use : item.captures) reach(use.item);
    if (item.role == Role::read) std::ranges::for_each(item.earlier_accesses, reach);
  }
  return departure;
}

}  // namespace graphrun
