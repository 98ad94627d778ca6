#include "devices/cpu/products/kernel_parts.h"

#include <algorithm>

#include "core/device/head.h"
#include "core/ir/clusters.h"

namespace graphrun::cpu {
namespace {

bool has_head(const Fused& fused) { return !std::holds_alternative<std::monostate>(fused.head); }

/// Returns where a value's first element would lie, if its element `position` is at `address`.
std::byte* start_of(const float* address, int64_t position) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the result may point outside any object.
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) - position * sizeof(float));
}

}  // namespace

std::vector<PartOperands> operands_of_parts(const KernelRequest& request) {
  std::vector<PartOperands> parts;
  for (const auto& [cluster, offset, end] : parts_of(request.primitive)) {
    PartOperands operands{
        .fused = cluster, .result = head_result(*cluster, DType::float32), .first_buffer = offset};
    if (!parts.empty()) operands.inputs.push_back(parts.back().result);
    for (size_t k = offset + operands.inputs.size(); k < end; ++k)
      operands.inputs.push_back(request.inputs[k]);
    parts.push_back(std::move(operands));
  }
  return parts;
}

PartSteps::PartSteps(const PartOperands& part, int64_t most_rows)
    : PartSteps(
          part, most_rows,
          has_head(*part.fused) ? supported_epilogue(*part.fused, part.inputs) : std::vector<PostOp>()) {}

PartSteps::PartSteps(const PartOperands& part, int64_t most_rows, std::span<const PostOp> post_ops)
    : first_buffer_(part.first_buffer),
      inputs_(part.inputs.size()),
      source_(has_head(*part.fused) ? inputs_ : 0),
      epilogue_(post_ops, part.inputs, part.result.shape[channel_axis(*part.fused)]),
      pointer_bytes_(round_up(static_cast<int64_t>((inputs_ + 2) * sizeof(std::byte*)), buffer_alignment)),
      product_bytes_(source_ == 0 ? 0 : most_rows * epilogue_.channels * int64_t{sizeof(float)}) {
  const Fused& fused = *part.fused;
  if (source_ != 0 && fused.results[0].step == step_after(fused, post_ops)) return;
  const Primitive rest =
      source_ == 0 ? fused : rest_of(fused, step_after(fused, post_ops), static_cast<int>(source_));
  KernelRequest request{rest, part.inputs, {part.result}};
  request.inputs.push_back(part.result);
  program_ = compile_tiles(std::get<Fused>(rest), request, choose_traversal(std::get<Fused>(rest), request));
}

void PartSteps::run(std::byte* const* buffers, int64_t row, int64_t rows, Plane<float> out,
                    std::byte* scratch, FunctionRef<void(const Target&)> multiply) const {
  if (!program_) return multiply({out.data, out.row_stride, &epilogue_, buffers + first_buffer_, row});
  GRAPHRUN_ASSERT(rows == 1 || out.row_stride == epilogue_.channels);
  auto* product = as<float>(scratch + pointer_bytes_ + program_->lane_bytes);
  multiply({product, epilogue_.channels, &epilogue_, buffers + first_buffer_, row});
  run(buffers, row, rows, product, out.data, scratch);
}

void PartSteps::run(std::byte* const* buffers, int64_t row, int64_t rows, const float* in, float* out,
                    std::byte* scratch) const {
  const int64_t start = row * epilogue_.channels;
  const int64_t end = start + rows * epilogue_.channels;
  auto* pointers = as<std::byte*>(scratch);
  std::copy_n(buffers + first_buffer_, inputs_, pointers);
  pointers[source_] = start_of(in, start);
  pointers[inputs_ + 1] = start_of(out, start);
  TileRunner runner(*program_, pointers, scratch + pointer_bytes_);
  for (int64_t at = start; at < end; at += program_->tile) runner.run(at, std::min(program_->tile, end - at));
}

}  // namespace graphrun::cpu
