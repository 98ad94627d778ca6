// Each kind of index has its own type, and an IdVector takes only the matching type as a subscript.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

namespace graphrun {

/// An Id is an index into a table of `Tag`s. The default Id refers to nothing, and tests false.
template <typename Tag>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(size_t index) : index_(static_cast<uint32_t>(index)) {}

  constexpr uint32_t index() const { return index_; }
  constexpr explicit operator bool() const { return index_ != none; }
  constexpr auto operator<=>(const Id&) const = default;

 private:
  static constexpr uint32_t none = UINT32_MAX;
  uint32_t index_ = none;
};

template <typename Key, typename T>
class IdVector : public std::vector<T> {
  using Base = std::vector<T>;

 public:
  using Base::Base;

  decltype(auto) operator[](Key id) { return Base::operator[](id.index()); }
  decltype(auto) operator[](Key id) const { return Base::operator[](id.index()); }

  Key add(T item) {
    this->push_back(std::move(item));
    return Key(this->size() - 1);
  }

  /// Returns the ids that are present now, in order. Items that are added during a loop do not extend it.
  auto ids() const {
    return std::views::iota(size_t{0}, this->size()) | std::views::transform([](size_t i) { return Key(i); });
  }
};

using NodeId = Id<struct NodeTag>;
using ValueId = Id<struct ValueTag>;
using OriginId = Id<struct OriginTag>;
using VariableId = Id<struct VariableTag>;
using RegionId = Id<struct RegionTag>;
using DeviceId = Id<struct DeviceTag>;
using TransferId = Id<struct TransferTag>;
using TaskId = Id<struct TaskTag>;

}  // namespace graphrun

template <typename Tag>
struct std::hash<graphrun::Id<Tag>> {
  size_t operator()(graphrun::Id<Tag> id) const noexcept { return id.index(); }
};
