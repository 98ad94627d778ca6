#include "core/model/ordering.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"

namespace graphrun {

void Ordering::note_read(OriginId variable, OriginId item) {
  Accesses& accesses = accesses_[variable];
  if (accesses.last_write && accesses.last_write != item)
    outline_.items[item].earlier_accesses.push_back(accesses.last_write);
  accesses.reads.push_back(item);
}

void Ordering::note_write(OriginId variable, OriginId item) {
  Accesses& accesses = accesses_[variable];
  if (accesses.last_write) accesses.reads.push_back(accesses.last_write);
  for (const OriginId earlier : accesses.reads) {
    if (earlier != item) outline_.items[item].earlier_accesses.push_back(earlier);
  }
  for (const OriginId user : accesses.users) {
    if (user != item) sorted_after_.emplace(item, user);
  }
  accesses = {.last_write = item};
}

void Ordering::note_accesses_of(const Ordering& inner, OriginId owner) {
  for (const auto& [variable, accesses] : inner.accesses_) {
    if (accesses.last_write) {
      note_write(variable, owner);
    } else {
      note_read(variable, owner);
    }
  }
}

std::vector<OriginId> Ordering::dependencies(OriginId item) const {
  std::vector<OriginId> result;
  for_each_dependency(outline_.items[item], [&](OriginId other) { result.push_back(other); });
  const auto [first, last] = sorted_after_.equal_range(item);
  for (auto edge = first; edge != last; ++edge) result.push_back(edge->second);
  std::ranges::sort(result, std::greater());  // The search takes them from the back.
  return result;
}

std::vector<OriginId> Ordering::sorted() const {
  enum class Mark : uint8_t { elsewhere, waiting, open, placed };
  if (items_.empty()) return {};
  const uint32_t first = items_.front().index();
  std::vector<Mark> marks(items_.back().index() - first + 1, Mark::elsewhere);
  for (const OriginId item : items_) marks[item.index() - first] = Mark::waiting;
  const auto mark_of = [&](OriginId item) {
    return item.index() - first < marks.size() ? marks[item.index() - first] : Mark::elsewhere;
  };

  std::vector<OriginId> order;
  std::vector<OriginId> path;
  std::vector<std::vector<OriginId>> unvisited;  // It has one list for each item of the path.
  const auto enter = [&](OriginId item) {
    if (mark_of(item) == Mark::open) refuse_cycle({std::ranges::find(path, item), path.end()});
    if (mark_of(item) != Mark::waiting) return;
    marks[item.index() - first] = Mark::open;
    path.push_back(item);
    unvisited.push_back(dependencies(item));
  };
  for (const OriginId root : items_) {
    enter(root);
    while (!path.empty()) {
      if (unvisited.back().empty()) {
        marks[path.back().index() - first] = Mark::placed;
        order.push_back(path.back());
        path.pop_back();
        unvisited.pop_back();
      } else {
        const OriginId next = unvisited.back().back();
        unvisited.back().pop_back();
        enter(next);
      }
    }
  }
  return order;
}

void Ordering::refuse_cycle(std::vector<OriginId> cycle) const {
  const auto has_role = [&](Role role) {
    return [&, role](OriginId id) { return outline_.items[id].role == role; };
  };
  const bool through_variable =
      std::erase_if(cycle, has_role(Role::read)) > 0 || std::ranges::any_of(cycle, has_role(Role::assign));
  constexpr size_t most_shown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(cycle.size(), most_shown); ++i) {
    text += fmt::format("{} needs ", quote(outline_.items[cycle[i]].name));
  }
  if (cycle.size() > most_shown)
    text += fmt::format("{} more, and the last needs ", cycle.size() - most_shown);
  refuse("{}: it is in a cycle: {}{}{}", place_of(outline_, cycle[0]), text,
         quote(outline_.items[cycle[0]].name),
         through_variable
             ? "\n  the accesses to a variable happen in file order; moving one may break the cycle"
             : "");
}

}  // namespace graphrun
