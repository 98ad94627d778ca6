// Computes float32 convolutions over one or two axes that have one constant filter for each channel, and
// whose groups are no wider than a vector.
#pragma once

#include "devices/cpu/products/product.h"
#include "devices/cpu/simd/product_loops.h"

namespace graphrun::cpu {

class Depthwise {
 public:
  static bool suits(const Conv& conv, const Operand& weights);

  Depthwise(const Conv& conv, const Shape& data, const Operand& w, const Shape& result, const Loader& loader);

  /// Describes the outer of the two spatial axes. A 1-D convolution has a single line.
  struct Lines {
    int64_t count = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;
    int64_t results = 1;
  };

  const Lines& lines() const { return lines_; }
  const DepthwiseRow& row() const { return row_; }
  int64_t packed_bytes() const {
    return lines_.taps * row_.taps * row_.weight_stride * int64_t{sizeof(float)};
  }

  /// Computes one line of an image's results. `data` gives the address of a line of the input image.
  void run(int64_t line, FunctionRef<const float*(int64_t)> data, const Target& out) const;

 private:
  void pack(const Operand& w, float* packed) const;

  DepthwiseLoop loop_;
  Lines lines_;
  DepthwiseRow row_;
  Packed weights_;
};

}  // namespace graphrun::cpu
