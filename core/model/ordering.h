// Puts the items of one region in order: the edges that file order adds between the accesses to a
// variable, and the sort that finds cycles.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "core/model/outline.h"

namespace graphrun {

class Ordering {
 public:
  explicit Ordering(Outline& outline) : outline_(outline) {}

  void add(OriginId item) { items_.push_back(item); }

  // Accesses are reported in file order. Each adds the control edges that its item needs.
  void note_read(OriginId variable, OriginId item);
  void note_write(OriginId variable, OriginId item);

  /// Returns the item that read `variable` since it was last written, if any; later readers share it.
  OriginId& snapshot(OriginId variable) { return accesses_[variable].snapshot; }

  /// Records that `user` takes the snapshot. It sorts before the next write, which need not wait for it.
  void note_user(OriginId variable, OriginId user) { accesses_[variable].users.push_back(user); }

  /// Counts all the accesses of an inner region as made by `owner`, an item of this one.
  void note_accesses_of(const Ordering& inner, OriginId owner);

  /// Returns the items, each after its dependencies and otherwise in file order. Refuses a cycle.
  std::vector<OriginId> sorted() const;

 private:
  struct Accesses {
    OriginId last_write;
    OriginId snapshot;
    std::vector<OriginId> reads;  ///< Only the reads since the last write are kept.
    std::vector<OriginId> users;
  };

  std::vector<OriginId> dependencies(OriginId item) const;
  [[noreturn]] void refuse_cycle(std::vector<OriginId> cycle) const;

  Outline& outline_;
  std::vector<OriginId> items_;
  std::map<OriginId, Accesses> accesses_;
  std::unordered_multimap<OriginId, OriginId> sorted_after_;
};

}  // namespace graphrun
