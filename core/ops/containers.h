// Sequences and optionals. No primitive knows of them: lowering holds a sequence as a list of its values,
// and between the stages of a run the host holds one as a list of tensors.
//
// An optional is the value that it holds, or Nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "core/tensor/tensor.h"

namespace graphrun {

/// A Sequence is immutable. A longer one may share its items, so that a loop appends in constant time.
template <typename T>
class Sequence {
 public:
  Sequence() : Sequence(std::vector<T>()) {}
  explicit Sequence(std::vector<T> items)
      : size_(std::ssize(items)), items_(std::make_shared<std::vector<T>>(std::move(items))) {}

  int64_t size() const { return size_; }

  /// The span is valid until with() is called.
  std::span<const T> items() const { return std::span(*items_).first(size_); }

  // A negative position counts from the end. One out of range is refused.

  const T& at(int64_t position) const { return (*items_)[index(position, size_ - 1)]; }

  Sequence with(T item, int64_t position) const {
    const int64_t place = index(position, size_);
    Sequence longer = place == std::ssize(*items_) ? *this : copy();
    longer.items_->insert(longer.items_->begin() + place, std::move(item));
    ++longer.size_;
    return longer;
  }

  Sequence without(int64_t position) const {
    Sequence shorter = copy();
    shorter.items_->erase(shorter.items_->begin() + index(position, size_ - 1));
    --shorter.size_;
    return shorter;
  }

 private:
  Sequence copy() const { return Sequence(std::vector<T>(items().begin(), items().end())); }

  int64_t index(int64_t position, int64_t last) const {
    if (position < -size_ || position > last)
      refuse("the position {} is out of range for a sequence of {}", position, size_);
    return position < 0 ? position + size_ : position;
  }

  int64_t size_;
  std::shared_ptr<std::vector<T>> items_;
};

/// An optional that is empty.
struct Nothing {};

/// A value that the host holds between stages.
using Datum = std::variant<Tensor, Sequence<Tensor>, Nothing>;

}  // namespace graphrun
