// These kernels mostly copy: plain copies, Concat, Pad, Scatter and Delay.
#include <algorithm>

#include "core/ir/scalar_math.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/strided_copy.h"

namespace graphrun::cpu {
namespace {

/// Fills the only output piece by piece, from the inputs.
class Pieces {
 public:
  explicit Pieces(const KernelRequest& request) : request_(request) {}

  /// Adds a copy of a block of `shape` from an input to the output, starting at element `offset`.
  void add(size_t input, const Shape& shape, const Strides& from, const Strides& to, int64_t offset) {
    if (element_count(shape) == 0) return;
    const DType dtype = request_.outputs[0].dtype;
    pieces_.push_back({StridedCopy(dtype, shape, from, to), input, offset * size_of(dtype)});
  }

  /// An item of work is the same fraction of every piece, so that many small pieces share the threads too.
  KernelPointer compile() && {
    const int64_t items = ceil_div(request_.outputs[0].count(), Work::worth_a_thread / 2);
    const Work work(request_, items, Work::worth_a_thread / 2);
    return make_kernel(
        "copy", 0,
        [=, pieces = std::move(pieces_), output = request_.inputs.size()](std::byte* const* buffers,
                                                                          const Workspace& workspace) {
          work.run(workspace, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
            for (int64_t k = 0; k < std::ssize(pieces); ++k) {
              const auto& [copy, input, offset] = pieces[k];
              // Pieces of fewer blocks than there are items take turns.
              const auto block = [&](int64_t item) {
                __extension__ using Wide = __int128;
                return static_cast<int64_t>(((Wide{copy.blocks()} * item) + (k % items)) / items);
              };
              copy.run(buffers[input], buffers[output] + offset, block(begin), block(end));
            }
          });
        });
  }

 private:
  struct Piece {
    StridedCopy copy;
    size_t input;
    int64_t offset;  ///< The offset in the output, in bytes.
  };

  const KernelRequest& request_;
  std::vector<Piece> pieces_;
};

[[noreturn, gnu::noinline]] void fail_at_row(int64_t index, int64_t height) {
  fail("{}", scalar::index_failure(index, height));
}

inline int64_t checked_row(int64_t index, int64_t height) {
  if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(height)) fail_at_row(index, height);
  return index;
}

/// Applies updates of one element each, for which a call of a loop would cost more than the work.
template <typename T>
void scatter_elements(const Scatter& scatter, std::byte* const* buffers, int64_t updates, int64_t height) {
  const auto* rows = as<int64_t>(buffers[1]);
  const T* given = as<T>(buffers[2]);
  T* out = as<T>(buffers[3]);
  const auto apply_all = [=](auto update) {
    for (int64_t k = 0; k < updates; ++k) {
      T& element = out[checked_row(rows[k], height)];
      element = update(given[k], element);
    }
  };
  if (!scatter.combiner) return apply_all([](T update, T /*old*/) { return update; });
  apply_all([how = *scatter.combiner](T update, T old) { return scalar::combine(how, update, old); });
}

}  // namespace

KernelPointer compile_copy(size_t input, const KernelRequest& request) {
  for (const Shape* shape : {&request.inputs[input].shape, &request.outputs[0].shape}) {
    const std::optional<Strides> from = Walk(request.inputs[input]).strides_in(*shape);
    const std::optional<Strides> to = Walk(request.outputs[0]).strides_in(*shape);
    if (!from || !to) continue;
    Pieces pieces(request);
    pieces.add(input, *shape, *from, *to, 0);
    return std::move(pieces).compile();
  }
  return nullptr;
}

KernelPointer compile_primitive(const Concat& concat, const KernelRequest& request) {
  const Strides& to = request.outputs[0].strides;
  Pieces pieces(request);
  int64_t start = 0;
  for (size_t k = 0; k < request.inputs.size(); ++k) {
    const Operand& input = request.inputs[k];
    pieces.add(k, input.shape, input.strides, to, start * to[concat.axis]);
    start += input.shape[concat.axis];
  }
  return std::move(pieces).compile();
}

KernelPointer compile_primitive(const Pad& pad, const KernelRequest& request) {
  const Operand& data = request.inputs[0];
  const Strides& to = request.outputs[0].strides;
  const Strides repeat(to.size());
  Pieces pieces(request);
  // Peels two slabs of padding off each axis in turn, which leaves the data.
  Shape shape = request.outputs[0].shape;
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = pad.before[axis].size();
    pieces.add(1, shape, repeat, to, offset);
    offset += shape[axis] * to[axis];
    shape[axis] = pad.after[axis].size();
    pieces.add(1, shape, repeat, to, offset + data.shape[axis] * to[axis]);
    shape[axis] = data.shape[axis];
  }
  pieces.add(0, shape, data.strides, to, offset);
  return std::move(pieces).compile();
}

KernelPointer compile_primitive(const Scatter& scatter, const KernelRequest& request) {
  const DType dtype = request.inputs[0].dtype;
  const int64_t height = request.inputs[0].shape[0];
  const int64_t width = request.inputs[0].shape[1];
  const int64_t updates = request.inputs[1].count();
  const int64_t row_bytes = width * size_of(dtype);
  const int64_t size = size_of(dtype);
  const Work copying(request, height * width, 1);
  // A cast to the same type copies its first argument, the update.
  const MapLoop update =
      map_loop(scatter.combiner ? function_of(*scatter.combiner) : Function::cast, dtype, dtype);
  const auto by_elements = with_type(dtype, []<typename T>() { return &scatter_elements<Stored<T>>; });
  return make_kernel("scatter", 0, [=](std::byte* const* buffers, const Workspace& workspace) {
    if (buffers[0] != buffers[3]) {
      copying.run(workspace, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
        std::copy(buffers[0] + (begin * size), buffers[0] + (end * size), buffers[3] + (begin * size));
      });
    }
    if (width == 1) return by_elements(scatter, buffers, updates, height);
    for (int64_t k = 0; k < updates; ++k) {
      std::byte* row = buffers[3] + checked_row(as<int64_t>(buffers[1])[k], height) * row_bytes;
      update(buffers[2] + k * row_bytes, row, nullptr, row, width, 0);
    }
  });
}

KernelPointer compile_primitive(const Delay& delay, const KernelRequest& request) {
  const int64_t bytes = request.inputs[0].count() * size_of(request.inputs[0].dtype);
  return make_kernel(
      delay.busy ? "spin" : "sleep", 0, [=](std::byte* const* buffers, const Workspace& workspace) {
        const Clock::time_point deadline = Clock::now() + from_microseconds(delay.microseconds);
        std::copy_n(buffers[0], bytes, buffers[1]);
        while (Clock::now() < deadline && !workspace.cancellation.requested()) {
          if (!delay.busy) workspace.cancellation.sleep_until(deadline);
        }
      });
}

}  // namespace graphrun::cpu
