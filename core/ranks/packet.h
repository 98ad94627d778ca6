// Serializes values for another rank. All the ranks are one build of graphrun, which they check first.
#pragma once

#include <cstring>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/base/error.h"

namespace graphrun {

template <typename T>
concept Plain =
    std::is_trivially_copyable_v<T> && !std::ranges::view<T> && !requires(T pair) { pair.second; };

class Packer {
 public:
  template <typename... Fields>
  Packer& operator()(const Fields&... fields) {
    (put(fields), ...);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <Plain T>
  void put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  template <typename First, typename Second>
  void put(const std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }

  template <typename List>
    requires(!Plain<List> && std::ranges::range<List>)
  void put(const List& list) {
    put(list.size());
    for (const auto& item : list) put(item);
  }

  std::string bytes_;
};

/// Takes the fields in the order in which they were packed.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : bytes_(bytes) {}

  template <typename... Fields>
  void operator()(Fields&... fields) {
    (get(fields), ...);
  }

  template <typename T>
  T take() {
    T value{};
    get(value);
    return value;
  }

  bool empty() const { return bytes_.empty(); }

 private:
  template <Plain T>
  void get(T& value) {
    GRAPHRUN_ASSERT(bytes_.size() >= sizeof value);
    std::memcpy(static_cast<void*>(&value), bytes_.data(), sizeof value);
    bytes_.remove_prefix(sizeof value);
  }

  template <typename List>
    requires(!Plain<List> && std::ranges::range<List>)
  void get(List& list) {
    const auto size = take<size_t>();
    if constexpr (requires { list.resize(size); }) {
      list.resize(size);
      for (auto& item : list) get(item);
    } else if constexpr (requires { typename List::mapped_type; }) {
      while (list.size() < size) get(list[take<typename List::key_type>()]);
    } else {
      while (list.size() < size) list.insert(take<typename List::key_type>());
    }
  }

  template <typename First, typename Second>
  void get(std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }

  std::string_view bytes_;
};

}  // namespace graphrun
