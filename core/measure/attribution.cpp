#include "core/measure/attribution.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

namespace graphrun {

std::vector<NodeChange> match_nodes(const std::vector<ProfileRow>& before,
                                    const std::vector<ProfileRow>& after) {
  std::vector<ProfileRow> rows = after;
  rows.insert(rows.end(), before.begin(), before.end());
  std::vector<size_t> parent(rows.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t row) {
    while (parent[row] != row) row = parent[row] = parent[parent[row]];
    return row;
  };
  std::map<std::string_view, size_t> first_row;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const std::string& node : rows[row].nodes) {
      const size_t own = root(row);
      const size_t other = root(first_row.try_emplace(node, row).first->second);
      parent[std::max(own, other)] = std::min(own, other);
    }
  }
  std::vector<NodeChange> changes(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    NodeChange& change = changes[root(row)];
    if (change.nodes.empty()) change.op = rows[row].op;
    (row < after.size() ? change.after_us : change.before_us) += rows[row].step_us;
    for (const std::string& node : rows[row].nodes) {
      if (first_row.at(node) == row) change.nodes.push_back(node);
    }
  }
  std::erase_if(changes, [](const NodeChange& change) { return change.nodes.empty(); });
  return changes;
}

std::pair<std::vector<NodeChange>, double> account_for(const Change& whole,
                                                       const std::vector<NodeChange>& all) {
  constexpr size_t most_nodes = 10;
  if (whole.step.low <= 0 && whole.step.high >= 0) return {};
  const double direction = whole.step.value > 0 ? 1 : -1;
  std::vector<NodeChange> changes = whole.standouts.empty() ? all : std::vector<NodeChange>();
  for (const size_t index : whole.standouts) changes.push_back(all[index]);
  std::erase_if(changes, [&](const NodeChange& change) { return direction * change.change_us() <= 0; });
  std::ranges::stable_sort(changes, std::greater(),
                           [](const NodeChange& change) { return std::abs(change.change_us()); });
  const double total = std::transform_reduce(changes.begin(), changes.end(), 0.0, std::plus(),
                                             std::mem_fn(&NodeChange::change_us));
  size_t count = 0;
  for (double sum = 0; count < std::min(changes.size(), most_nodes) && sum / total < 0.9; ++count)
    sum += changes[count].change_us();
  changes.resize(count);
  return {changes, total};
}

}  // namespace graphrun
