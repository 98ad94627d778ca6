// Turns generated source into machine code with NVRTC, and keeps the result on disk. It needs no GPU.
#pragma once

#include <memory>
#include <string>

#include "devices/cuda/gpus.h"

namespace graphrun::cuda {

/// Any thread may call any member.
class Compiler {
 public:
  /// Fails if NVRTC is not installed.
  explicit Compiler(Options options);
  ~Compiler();

  /// Returns, for example, "NVRTC 13.0".
  const std::string& name() const { return name_; }

  /// `architecture` is the compute capability without its point: 90.
  bool supports(int architecture) const;
  std::string cubin(const std::string& text, int architecture) const;

 private:
  struct Nvrtc;

  std::string compile(const std::string& text, const std::vector<std::string>& flags) const;

  Options options_;
  std::unique_ptr<Nvrtc> nvrtc_;
  std::string name_;
  std::vector<int> architectures_;
};

}  // namespace graphrun::cuda
