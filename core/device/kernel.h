// A compiled primitive, and what a device is told in order to compile one.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/base/cancellation.h"
#include "core/base/parallel.h"
#include "core/ir/primitive.h"

namespace graphrun {

struct Operand {
  DType dtype = DType::float32;
  Shape shape;
  Strides strides;
  /// If the elements are known at compile time, this tensor holds them, from element `offset` on.
  Tensor constant;
  int64_t offset = 0;
  /// The address of the first element is a multiple of this, and of the element's size.
  int64_t alignment = 1;

  int64_t count() const { return element_count(shape); }
};

/// Map, Iota, Gather, Reduce, MatMul and Conv reach a device only inside Fused.
///
/// Operands are row-major, except that:
/// - what a Fused step loads, and what Concat takes, may have any strides;
/// - the results of Concat, and of Fused with no head or tail, may have their axes in any order;
/// - unless its weights are in blocks, a MatMul's operands need only a stride of 1 on one of the last two
/// axes, and none negative;
/// - a Conv's weights may have any strides if they are constant;
/// - the data and the results of Conv, Pool and RegionPool have axis 1 innermost, on a device that is
/// `channels_last`. With `row_major_pools`, a Pool's may both be row-major instead, and so may a
/// RegionPool's data but not its result.
///
/// Inputs may be empty, but some output is not. An output
/// shares no bytes with an input, unless may_overwrite() holds and it lies exactly on that input.
struct KernelRequest {
  const Primitive& primitive;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  int threads = 1;  ///< The kernel may use up to this many. Its results must not depend on how many it gets.
  /// The sizes change with every step, as a decoder's length does. A device that is slow to compile should
  /// then give a kernel whose code serves other sizes too.
  bool fleeting = false;
};

/// Returns whether every device's kernel stays right when the output `output` shares the bytes of the input
/// `input`, with the same element size and strides.
bool may_overwrite(const Primitive& primitive, size_t input, size_t output);

/// What the thread that runs a kernel lends to it.
struct Workspace {
  Parallel& parallel;
  std::byte* scratch;  ///< It has Kernel::scratch_bytes() aligned bytes, which are not kept between runs.
  const Cancellation& cancellation;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// `buffers` holds the address of the first element of each input, then of each output. A kernel keeps
  /// all that changes in its workspace, so several requests may run it at once. It allocates nothing. Bad
  /// data, such as an index, throws Error. Only its own device's streams run a GPU's kernel.
  virtual void run(std::byte* const* buffers, const Workspace& workspace) const = 0;

  /// Names the implementation that was chosen, for reports.
  virtual std::string name() const = 0;

  virtual int64_t scratch_bytes() const { return 0; }

  /// Returns the size of the kernel's own copy of a constant input, or 0. With a copy, that buffer is unused.
  virtual int64_t packed_bytes(size_t /*input*/) const { return 0; }
};

}  // namespace graphrun
