// What the fakes of cuBLASLt, cuDNN and NCCL share: errors, handles, and strided arrays of floats.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/tensor/half.h"
#include "tests/cuda/fake/fake.h"

namespace fake::library {

/// Ends a call with a status. Without a reason it is an answer that callers must expect, and no violation.
struct Refusal {
  int status;
  std::string reason = {};
};

inline void require(bool holds, int status, const std::string& otherwise) {
  if (!holds) throw Refusal{status, otherwise};
}

/// Runs the body of a call that a test may not fail, such as one that frees.
template <typename Status, typename Body>
Status answer(const char* function, const Body& body) {
  try {
    body();
    return Status{};
  } catch (const Refusal& refusal) {
    if (!refusal.reason.empty()) violation(std::string(function) + ": " + refusal.reason);
    return static_cast<Status>(refusal.status);
  }
}

template <typename Status, typename Body>
Status answer_or_fail(const char* function, Status failure, const Body& body) {
  return must_fail(function) ? failure : answer<Status>(function, body);
}

/// The live objects of one kind. A handle is a number that is never used again, so a stale one is found out.
template <typename Object, int BadHandle>
class Handles {
 public:
  template <typename Handle>
  static void create(Handle* handle, Object object) {
    require(handle != nullptr, BadHandle, "the place for the handle is null");
    const std::scoped_lock lock(table().mutex);
    const uintptr_t number = table().last += 64;
    table().live[number] = std::make_shared<Object>(std::move(object));
    *handle = std::bit_cast<Handle>(number);
    count_handle(Object::kind, 1);
  }

  static std::shared_ptr<Object> find(const void* handle) {
    const std::scoped_lock lock(table().mutex);
    const auto found = table().live.find(std::bit_cast<uintptr_t>(handle));
    if (found == table().live.end()) throw Refusal{BadHandle, std::string("not a live ") + Object::kind};
    return found->second;
  }

  static void destroy(const void* handle) {
    find(handle);
    const std::scoped_lock lock(table().mutex);
    table().live.erase(std::bit_cast<uintptr_t>(handle));
    count_handle(Object::kind, -1);
  }

 private:
  struct Table {
    std::mutex mutex;
    std::map<uintptr_t, std::shared_ptr<Object>> live;
    uintptr_t last = std::bit_cast<uintptr_t>(this) << 12U;  // Apart from the numbers of other kinds.
  };

  /// Never destroyed, as handles may be freed while the process exits.
  static Table& table() {
    static auto* const table = new Table;
    return *table;
  }
};

/// A library's handle. Like the real ones it holds device memory, so the driver's rules about contexts and
/// captures apply to making and destroying it.
struct Session {
  int device = current_device();
  CUdeviceptr memory = 0;

  void open(int failure) {
    if (cuMemAlloc(&memory, 1) != CUDA_SUCCESS) throw Refusal{failure};
  }
  void close() const { cuMemFree(memory); }
};

enum class Element : uint8_t { float16, bfloat16, float32, float64 };

inline size_t size_of(Element type) {
  return type == Element::float64 ? 8 : type == Element::float32 ? 4 : 2;
}

inline double round_to(Element type, double value) {
  const auto single = static_cast<float>(value);
  switch (type) {
    case Element::float16: return static_cast<float>(graphrun::Float16(single));
    case Element::bfloat16: return static_cast<float>(graphrun::BFloat16(single));
    case Element::float32: return single;
    case Element::float64: break;
  }
  return value;
}

/// Keeps 10 bits of the fraction.
inline double round_to_tf32(double value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000U) & ~0x1fffU);
}

inline double tanh_gelu(double x) {
  return 0.5 * x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
}

inline bool is_aligned(const void* address, size_t bytes) {
  return std::bit_cast<uintptr_t>(address) % bytes == 0;
}

inline int64_t count_of(const std::vector<int64_t>& dims) {
  int64_t count = 1;
  for (const int64_t dim : dims) count *= dim;
  return count;
}

/// The offset of each element, in row-major order.
inline std::vector<int64_t> offsets_of(const std::vector<int64_t>& dims,
                                       const std::vector<int64_t>& strides) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    std::vector<int64_t> inner;
    inner.reserve(offsets.size() * dims[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < dims[axis]; ++i) inner.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(inner);
  }
  return offsets;
}

/// Elements in device memory.
struct Array {
  const void* address = nullptr;
  Element type = Element::float32;
  std::vector<int64_t> dims;
  std::vector<int64_t> strides;

  /// The runs of bytes that it covers, without the gaps between them, in rising order.
  std::vector<Access> runs(bool writes) const {
    std::vector<int64_t> offsets = offsets_of(dims, strides);
    std::ranges::sort(offsets);
    const size_t size = size_of(type);
    std::vector<Access> result;
    for (size_t i = 0; i < offsets.size(); ++i) {
      const int64_t step = i == 0 ? 2 : offsets[i] - offsets[i - 1];
      if (step == 1) result.back().bytes += size;
      if (step > 1) result.push_back({static_cast<const char*>(address) + offsets[i] * size, size, writes});
    }
    return result;
  }

  bool overlaps_itself() const {
    size_t bytes = 0;
    for (const Access& run : runs(false)) bytes += run.bytes;
    return bytes != count_of(dims) * size_of(type);
  }

  /// In row-major order. Only inside Work::run, as is write().
  std::vector<double> read() const {
    std::vector<double> values;
    visit([&]<typename T>(const T* elements) {
      for (const int64_t offset : offsets_of(dims, strides)) {
        values.push_back(static_cast<graphrun::Widened<T>>(elements[offset]));
      }
    });
    return values;
  }

  void write(const std::vector<double>& values) const {
    visit([&]<typename T>(T* elements) {
      auto value = values.begin();
      for (const int64_t offset : offsets_of(dims, strides)) {
        elements[offset] = T(static_cast<graphrun::Widened<T>>(*value++));
      }
    });
  }

  template <typename Visitor>
  void visit(const Visitor& visitor) const {
    void* elements = host_view(address);
    switch (type) {
      case Element::float16: return visitor(static_cast<graphrun::Float16*>(elements));
      case Element::bfloat16: return visitor(static_cast<graphrun::BFloat16*>(elements));
      case Element::float32: return visitor(static_cast<float*>(elements));
      case Element::float64: return visitor(static_cast<double*>(elements));
    }
  }
};

inline void append(std::vector<Access>& accesses, const std::vector<Access>& more) {
  accesses.insert(accesses.end(), more.begin(), more.end());
}

/// Whether one access writes bytes that another touches. A library's threads would race for them.
inline bool has_conflict(std::vector<Access> accesses) {
  std::ranges::sort(accesses, {},
                    [](const Access& access) { return std::bit_cast<uintptr_t>(access.address); });
  uintptr_t touched_to = 0;
  uintptr_t written_to = 0;
  for (const Access& access : accesses) {
    const auto begin = std::bit_cast<uintptr_t>(access.address);
    if (begin < (access.writes ? touched_to : written_to)) return true;
    touched_to = std::max(touched_to, begin + access.bytes);
    if (access.writes) written_to = touched_to;
  }
  return false;
}

/// Fills a workspace with NaNs. Only inside Work::run.
inline void scribble(const void* workspace, size_t bytes) {
  if (bytes != 0) std::memset(host_view(workspace), 0xff, bytes);
}

}  // namespace fake::library
