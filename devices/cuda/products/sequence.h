// Several kernels that stand for one, passing values to each other through scratch memory.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "devices/cuda/gpu_kernel.h"

namespace graphrun::cuda {

class Sequence final : public GpuKernel {
 public:
  struct Buffer {
    size_t position;  ///< Among the sequence's own.
  };
  struct Temporary {
    int64_t offset;
  };
  /// Where one buffer of a stage is. An empty Memory stands for a buffer that the stage ignores.
  using Place = std::variant<Memory, Buffer, Temporary>;

  /// `remark` ends its name.
  explicit Sequence(std::string remark = {}) : remark_(std::move(remark)) {}

  /// Room in the scratch memory, aligned to 256, for the whole of the sequence.
  Temporary reserve(int64_t bytes);

  void append(std::unique_ptr<GpuKernel> kernel, std::vector<Place> places);

  /// No stage reads this input: they have a copy of `bytes` instead.
  void set_packed(size_t input, int64_t bytes);

  void enqueue(std::byte* const* buffers, const Queue& queue) override;
  std::string name() const override;
  int64_t scratch_bytes() const override;
  int64_t packed_bytes(size_t input) const override { return input < packed_.size() ? packed_[input] : 0; }

 private:
  struct Stage {
    std::unique_ptr<GpuKernel> kernel;
    std::vector<Place> places;
    std::vector<std::byte*> buffers;
  };

  std::string remark_;
  std::vector<Stage> stages_;
  std::vector<int64_t> packed_;
  int64_t reserved_ = 0;
};

}  // namespace graphrun::cuda
