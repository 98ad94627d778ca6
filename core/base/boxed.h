// A value that lives on the heap, so that a large and rare member does not make every variant large.
#pragma once

#include <memory>
#include <utility>

namespace graphrun {

/// A Boxed copies and compares as its value does. After a move, it may only be assigned to or destroyed.
template <typename T>
class Boxed {
 public:
  Boxed(T value = {}) : value_(std::make_unique<T>(std::move(value))) {}
  Boxed(const Boxed& other) : Boxed(*other) {}
  Boxed(Boxed&&) noexcept = default;
  Boxed& operator=(const Boxed& other) {
    if (this != &other) *this = Boxed(other);
    return *this;
  }
  Boxed& operator=(Boxed&&) noexcept = default;
  ~Boxed() = default;

  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return value_.get(); }
  const T* operator->() const { return value_.get(); }

  bool operator==(const Boxed& other) const { return **this == *other; }

 private:
  std::unique_ptr<T> value_;
};

}  // namespace graphrun
