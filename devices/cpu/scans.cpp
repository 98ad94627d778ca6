// ArgReduce and Prefix go through an axis in order.
#include <algorithm>

#include "core/ir/axis_split.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {
namespace {

/// An item is some whole blocks if few lines lie side by side, and otherwise a strip of neighbouring lines.
struct Strip {
  int64_t first_line;
  int64_t start;  ///< The position of the first line's first element.
  int64_t blocks;
  int64_t lines;
};

/// Makes a kernel that calls scan(buffers, strip). An element costs about as much as `cost` additions.
template <typename Scan>
KernelPointer compile_scan(const AxisSplit& split, const KernelRequest& request, int64_t cost, Scan scan) {
  constexpr int64_t enough_elements = 4096;
  constexpr int64_t few_lines = 16;
  constexpr int64_t fewest_lines = 64;
  const int64_t rows = split.inner < few_lines ? ceil_div(enough_elements, split.length * split.inner) : 1;
  const int64_t wanted_strips = ceil_div(int64_t{2} * request.threads, split.outer);
  const int64_t width = std::min(
      {round_up(ceil_div(split.inner, wanted_strips), fewest_lines), split.inner, most_scanned_lines});
  const int64_t strips = ceil_div(split.inner, width);
  const Work work(request, ceil_div(split.outer, rows) * strips, rows * split.length * width * cost);
  return make_kernel("scan", work, [=](std::byte* const* buffers, int64_t item, std::byte* /*scratch*/) {
    const int64_t block = item / strips * rows;
    const int64_t column = item % strips * width;
    scan(buffers, Strip{(block * split.inner) + column, (block * split.length * split.inner) + column,
                        std::min(rows, split.outer - block), std::min(width, split.inner - column)});
  });
}

}  // namespace

KernelPointer compile_primitive(const ArgReduce& reduce, const KernelRequest& request) {
  const AxisSplit split(request.inputs[0].shape, reduce.axis);
  const int64_t size = size_of(request.inputs[0].dtype);
  const ArgReduceLoop loop = arg_reduce_loop(reduce.combiner, request.inputs[0].dtype);
  return compile_scan(split, request, 4, [=](std::byte* const* buffers, const Strip& strip) {
    loop(reduce, buffers[0] + (strip.start * size), as<int64_t>(buffers[1]) + strip.first_line, strip.blocks,
         split.length, split.inner, strip.lines);
  });
}

KernelPointer compile_primitive(const Prefix& prefix, const KernelRequest& request) {
  const AxisSplit split(request.inputs[0].shape, prefix.axis);
  const int64_t size = size_of(request.inputs[0].dtype);
  const PrefixLoop loop = prefix_loop(prefix.combiner, request.inputs[0].dtype);
  return compile_scan(split, request, 12, [=](std::byte* const* buffers, const Strip& strip) {
    loop(prefix, buffers[0] + (strip.start * size), buffers[1] + (strip.start * size), strip.blocks,
         split.length, split.inner, strip.lines);
  });
}

}  // namespace graphrun::cpu
