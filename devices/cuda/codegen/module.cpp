#include "devices/cuda/codegen/module.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "core/base/checked.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

// library.cpp defines Report and Status again, for the GPU, with this layout.
static_assert(offsetof(Report, stop) == 24 && offsetof(Status, report) == 8);

constexpr int64_t scratch_alignment = 256;
constexpr int64_t most_arguments = 512;  ///< A launch has 4 KiB for them.
constexpr int64_t narrow_limit = int64_t{1} << 30;

/// Returns the distance from an operand's lowest element to its highest.
int64_t reach_of(const Operand& operand) {
  int64_t reach = 0;
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.shape[axis] > 1) reach += (operand.shape[axis] - 1) * std::abs(operand.strides[axis]);
  }
  return reach;
}

bool is_narrow(const Operand& operand) {
  const auto is_short = [](int64_t size) { return size < narrow_limit; };
  return std::ranges::all_of(operand.shape, is_short) &&
         is_short(std::max(reach_of(operand), operand.count()));
}

/// Pads cost no memory, so a window can range far beyond its data.
bool is_narrow(const Window& window) {
  const auto small = [](const Shape& sizes) { return std::ranges::max(sizes) < narrow_limit / 16; };
  return small(window.strides) && small(window.dilations) && small(window.pads_before) &&
         small(window.pads_after);
}

/// Returns whether 32 bits are enough for Index. They save registers, and most of the cost of a division.
bool is_narrow(const KernelRequest& request) {
  if (const auto* pool = std::get_if<Pool>(&request.primitive); pool != nullptr && !is_narrow(pool->window))
    return false;
  if (const auto* fused = std::get_if<Fused>(&request.primitive)) {
    const auto* conv = std::get_if<Conv>(&fused->head);
    if (element_count(sizes(fused->space)) >= narrow_limit || (conv != nullptr && !is_narrow(conv->window)))
      return false;
  }
  if (const auto* attention = std::get_if<Attention>(&request.primitive);
      attention != nullptr && element_count(sizes(attention->scores.cluster->space)) >= narrow_limit) {
    return false;
  }
  const auto narrow = [](const Operand& operand) { return is_narrow(operand); };
  return std::ranges::all_of(request.inputs, narrow) && std::ranges::all_of(request.outputs, narrow);
}

std::vector<Buffer> named(const KernelRequest& request, const std::vector<Operand>& operands,
                          std::string_view stem) {
  // Packs gain nothing on so few elements, and each remainder of a changing size would need its own text.
  constexpr int64_t few_elements = 1 << 16;
  std::vector<Buffer> buffers;
  for (const Operand& operand : operands) {
    buffers.push_back({operand, numbered(stem, std::ssize(buffers)), request.fleeting});
    if (request.fleeting && operand.count() <= few_elements && !is_any_of<Attention>(request.primitive))
      buffers.back().alignment = 1;
  }
  return buffers;
}

}  // namespace

bool Buffer::packs(int width) const {
  const int64_t bytes = width * size_of(dtype);
  return width == 1 || (bytes <= widest_access && alignment % bytes == 0);
}

std::string prefetch_of(const Buffer& buffer, const Grid& grid, int64_t most_bytes) {
  constexpr int64_t most_blocks = 1024;
  if (!buffer.constant || buffer.fleeting || buffer.count() == 0 || grid.blocks > most_blocks) return "";
  const int64_t bytes = (reach_of(buffer) + 1) * size_of(buffer.dtype);
  if (bytes > most_bytes || std::ranges::any_of(buffer.strides, [](int64_t stride) { return stride < 0; }))
    return "";
  return fill("prefetch<$bytes, $threads>($pointer);\n",
              {{"bytes", bytes}, {"threads", grid.blocks * grid.threads}, {"pointer", buffer.pointer}});
}

Module::Module(const KernelRequest& request)
    : primitive_(request.primitive),
      inputs_(named(request, request.inputs, "in")),
      outputs_(named(request, request.outputs, "out")),
      source_{.fleeting = request.fleeting} {
  define(is_narrow(request) ? "using Index = i32;" : "using Index = i64;");
}

void Module::define(std::string_view text) {
  source_.text.append(replace_sizes(text, [](int64_t size) { return std::to_string(size); })).append("\n\n");
}

bool Module::may_be_shared(size_t buffer) const {
  const bool is_input = buffer < inputs_.size();
  for (size_t other = 0; other < (is_input ? outputs_ : inputs_).size(); ++other) {
    if (is_input ? may_overwrite(primitive_, buffer, other)
                 : may_overwrite(primitive_, other, buffer - inputs_.size()))
      return true;
  }
  return false;
}

void Module::add_kernel(std::string_view entry, const Grid& grid, std::string_view body) {
  GRAPHRUN_ASSERT(grid.blocks > 0 && grid.chunks > 0 && grid.chunks <= UINT16_MAX);
  if (grid.blocks > INT32_MAX)
    fail("the work needs {} blocks of threads, which is more than a GPU takes", grid.blocks);
  Dispatch& dispatch = source_.dispatches.emplace_back();
  dispatch.entry = entry;
  dispatch.grid = {static_cast<uint32_t>(grid.blocks), static_cast<uint32_t>(grid.chunks), 1};
  dispatch.block[0] = grid.threads;
  dispatch.shared_bytes = static_cast<uint32_t>(grid.shared_bytes);
  dispatch.cluster_blocks = grid.cluster_blocks;

  Words words;
  collect_words(body, words);
  std::string start;
  if (!words.contains("await_inputs")) {
    for (const Buffer& input : inputs_)
      start += words.contains(input.pointer) ? prefetch_of(input, grid) : "";
    start += "await_inputs();\n";
  }
  std::string parameters;
  const auto offer = [&](int argument, std::string_view type, std::string_view name) {
    if (!words.contains(name)) return;
    parameters.append(parameters.empty() ? "" : ", ").append(type).append(" ").append(name);
    dispatch.arguments.push_back(argument);
  };
  for (size_t k = 0; k < inputs_.size() + outputs_.size(); ++k) {
    const bool is_input = k < inputs_.size();
    const Buffer& buffer = is_input ? inputs_[k] : outputs_[k - inputs_.size()];
    if (!words.contains(buffer.pointer)) continue;
    const std::string type = fill(is_input ? "const $T*" : "$T*", {{"T", type_name(buffer.dtype)}});
    // The compiler would take a restricted input for one that never changes, and might load it too early.
    const bool restricted = !may_be_shared(k) && (!is_input || buffer.constant);
    offer(static_cast<int>(k), restricted ? type + " __restrict__" : type, buffer.pointer);
  }
  offer(Dispatch::scratch, "char*", "scratch");
  offer(Dispatch::status, "Status*", "status");
  offer(Dispatch::first_check, "u64", "first_check");
  start.append(body);
  if (fleeting() && std::ranges::count(body, '@') + std::ssize(dispatch.arguments) <= most_arguments) {
    start = replace_sizes(start, [&](int64_t size) {
      const std::string name = numbered("size", std::ssize(dispatch.sizes));
      parameters.append(parameters.empty() ? "i64 " : ", i64 ").append(name);
      dispatch.sizes.push_back(size);
      return "Index(" + name + ")";
    });
  }
  define(fill("extern \"C\" __global__ void __launch_bounds__($threads) $entry($parameters) {\n$body\n}",
              {{"threads", grid.threads}, {"entry", entry}, {"parameters", parameters}, {"body", start}}));
}

void Module::add_flat_kernel(std::string_view entry, int64_t items, std::string_view body) {
  const auto fitting = static_cast<int>(std::min<int64_t>(block_threads, round_up(items, warp_threads)));
  const int threads = fleeting() ? block_threads : fitting;
  add_kernel(entry, {.blocks = ceil_div(items, threads), .threads = threads},
             fill(R"(const Index item = Index(blockIdx.x) * $threads + Index(threadIdx.x);
                     if (item >= $items) return;
                     $body)",
                  {{"threads", threads}, {"items", sized(items)}, {"body", body}}));
}

std::string Module::add_check(const Check& check) {
  source_.checks.push_back(check);
  return plus("status, first_check", std::to_string(source_.checks.size() - 1));
}

std::string Module::add_scratch(std::string_view type, int64_t bytes) {
  const int64_t start = round_up(source_.scratch_bytes, scratch_alignment);
  source_.scratch_bytes = start + bytes;
  return fill("reinterpret_cast<$T*>($address)",
              {{"T", type}, {"address", plus("scratch", std::to_string(start))}});
}

Source Module::finish(std::string name) && {
  source_.name = std::move(name);
  return std::move(source_);
}

}  // namespace graphrun::cuda
