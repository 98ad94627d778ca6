// The kernels in which each thread makes a few neighbouring elements on its own.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "core/base/checked.h"
#include "devices/cuda/codegen/formula.h"
#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

/// Statements for each `item` below `items`.
struct Sweep {
  int64_t items;
  int width;
  std::string text;
};

/// An item is a pack, in the order of the first result's memory. What a single axis has left over comes last,
/// one by one.
Sweep sweep(Formula& formula, const Buffer& result) {
  Nest& nest = formula.nest();
  nest.follow(Formula::result_walk);
  const int64_t count = result.count();
  const int width = formula.width_for(result, Formula::result_walk, nest.rank() == 1);
  const int64_t packs = count / width;
  const std::string packed = nest.coordinates(nest.all_axes(), times("item", width)) + formula.text(width);
  if (count % width == 0) return {packs, width, packed};
  return {packs + count % width, width,
          fill(R"(if (item < $packs) {
                    $packed
                  } else {
                    const Index c0 = item + $skipped;
                    $single
                  })",
               {{"packs", packs},
                {"packed", packed},
                {"skipped", packs * (width - 1)},
                {"single", formula.text(1)}})};
}

Fused copy_of(const Operand& x) {
  const Dims dims = static_dims(x.shape);
  return {.space = dims, .steps = {{Step::Kind::load, x.dtype}}, .results = {{0, dims}}};
}

// ---- Loads that run across the result's rows go through a tile of shared memory, so both sides are
// coalesced.

constexpr int tile_side = warp_threads;

struct Crossing {
  int axis = 0;  ///< Along which the loads are contiguous.
  std::vector<int> steps;
};

Crossing find_crossing(const Fused& fused, const Formula& formula) {
  constexpr size_t most_tiles = 4;
  const Nest& nest = formula.nest();
  Crossing crossing;
  for (int step = 0; step < std::ssize(fused.steps) && crossing.steps.size() < most_tiles; ++step) {
    if (fused.steps[step].kind != Step::Kind::load) continue;
    const auto distance = [&](int axis) {
      return std::abs(nest.stride(formula.walk_of(step), axis).value_or(0));
    };
    for (int axis = 1; axis < nest.rank() && distance(0) > 1; ++axis) {
      if (distance(axis) != 1 || std::min(nest.size(0), nest.size(axis)) < tile_side / 2) continue;
      if (crossing.steps.empty()) crossing.axis = axis;
      if (crossing.axis == axis) crossing.steps.push_back(step);
    }
  }
  return crossing;
}

void add_transposing_kernel(const Fused& fused, Formula& formula, const Crossing& crossing, Module& module) {
  const Nest& nest = formula.nest();
  std::string tiles;
  std::string loads;
  for (const int step : crossing.steps) {
    const Buffer& input = module.inputs()[fused.steps[step].args[0]];
    const Bindings names = {{"T", type_name(input.dtype)},
                            {"step", step},
                            {"side", tile_side},
                            {"input", input.pointer},
                            {"offset", nest.offset(formula.walk_of(step))}};
    tiles += fill("__shared__ $T tile$step[$side][$side + 1];\n", names);
    loads += fill("tile$step[y][x] = $input[$offset];\n", names);
    formula.redirect(step, fill("tile$step[x][y]", names));
  }
  const auto over_tile = [&](std::string_view along, std::string_view across, std::string_view body) {
    return fill(R"(#pragma unroll
                   for (int turn = 0; turn < $side / $rows; ++turn) {
                     const int x = threadIdx.x % $side, y = threadIdx.x / $side + turn * $rows;
                     const Index c0 = left + $along, c$axis = top + $across;
                     if (c0 < $width && c$axis < $height) {
                       $body
                     }
                   })",
                {{"side", tile_side},
                 {"rows", block_threads / tile_side},
                 {"along", along},
                 {"across", across},
                 {"axis", crossing.axis},
                 {"width", nest.size(0)},
                 {"height", nest.size(crossing.axis)},
                 {"body", body}});
  };
  Axes others = nest.all_axes();
  std::erase_if(others, [&](int axis) { return axis == 0 || axis == crossing.axis; });
  const int64_t columns = ceil_div(nest.size(0), tile_side);
  const int64_t rows = ceil_div(nest.size(crossing.axis), tile_side);
  module.add_kernel("transposing_map", {columns * rows * nest.count(others)},
                    fill(R"($tiles
                            const Index block = blockIdx.x, plane = block / $columns / $rows;
                            const Index left = block % $columns * $side, top = block / $columns % $rows * $side;
                            $coordinates
                            $loads
                            __syncthreads();
                            $steps)",
                         {{"tiles", tiles},
                          {"columns", columns},
                          {"rows", rows},
                          {"side", tile_side},
                          {"coordinates", nest.coordinates(others, "plane")},
                          {"loads", over_tile("y", "x", loads)},
                          {"steps", over_tile("x", "y", formula.text(1))}}));
}

}  // namespace

std::string write_elementwise(const Fused& fused, Module& module) {
  Formula formula(module, fused);
  const Sweep plain = sweep(formula, module.outputs()[0]);
  if (const Crossing crossing = find_crossing(fused, formula); !crossing.steps.empty()) {
    add_transposing_kernel(fused, formula, crossing, module);
    return "map, through tiles";
  }
  module.add_flat_kernel("map", plain.items, plain.text);
  return plain.width > 1 ? numbered("map, in packs of ", plain.width) : "map";
}

void add_copy(Module& module) {
  const Fused copy = copy_of(module.inputs()[0]);
  Formula formula(module, copy, std::span(module.inputs()).first(1), module.outputs());
  const Sweep plain = sweep(formula, module.outputs()[0]);
  module.add_flat_kernel("copy", plain.items, "if (in0 == out0) return;\n" + plain.text);
}

/// Each input has whole warps of its own, so that none diverges.
std::string write(const Concat& concat, Module& module) {
  constexpr int most_inputs =
      64;  // For one launch: its parameters have room for 512, but its branches are tried in turn.
  const Buffer& whole = module.outputs()[0];
  std::vector<Sweep> pieces;
  int64_t offset = 0;
  for (const Buffer& input : module.inputs()) {
    if (input.count() == 0) continue;
    Buffer part = whole;
    part.shape = input.shape;
    part.alignment = std::gcd(whole.alignment, offset * size_of(whole.dtype));
    if (offset != 0) part.pointer = fill("(out0 + $offset)", {{"offset", offset}});
    const Fused copy = copy_of(input);
    Formula formula(module, copy, {&input, 1}, {&part, 1});
    pieces.push_back(sweep(formula, part));
    offset += input.shape[concat.axis] * whole.strides[concat.axis];
  }
  for (int64_t first = 0; first < std::ssize(pieces); first += most_inputs) {
    std::string body = "const Index thread = item;\n";
    int64_t start = 0;
    for (int64_t k = first; k < std::min(first + most_inputs, std::ssize(pieces)); ++k) {
      const int64_t end = start + round_up(pieces[k].items, warp_threads);
      body += fill(R"(if (thread < $end) {
                        const Index item = thread - $start;
                        if (item >= $items) return;
                        $text
                        return;
                      }
                      )",
                   {{"start", start}, {"end", end}, {"items", pieces[k].items}, {"text", pieces[k].text}});
      start = end;
    }
    module.add_flat_kernel(numbered("concat", first / most_inputs), start, body);
  }
  return "concat";
}

std::string write(const Pad& pad, Module& module) {
  struct Axis {
    int64_t before;
    int64_t size;
    int64_t padded;
  };
  const Buffer& x = module.inputs()[0];
  const Buffer& result = module.outputs()[0];
  std::vector<Axis> axes = {{0, 1, 1}};  // Innermost first. One that has no pads joins the next.
  for (size_t k = x.shape.size(); k-- > 0;) {
    if (axes.back().size != axes.back().padded) axes.push_back({0, 1, 1});
    const int64_t unit = axes.back().size;
    axes.back() = {pad.before[k].size * unit, x.shape[k] * unit, result.shape[k] * unit};
  }
  int width = widest_access;
  const int64_t grain = std::gcd(std::gcd(axes[0].before, axes[0].size), axes[0].padded);
  while (grain % width != 0 || !x.packs(width) || !result.packs(width)) width /= 2;

  std::string coordinates;
  std::string inside = "true";
  std::string offset = "0";
  int64_t period = 1;
  int64_t stride = 1;
  for (int k = 0; k < std::ssize(axes); ++k) {
    const Bindings names = {{"k", k},
                            {"before", axes[k].before},
                            {"size", axes[k].size},
                            {"padded", coordinate("position", period, axes[k].padded, result.count())}};
    coordinates += fill("const Index c$k = $padded - $before;\n", names);
    inside += fill(" && c$k >= 0 && c$k < $size", names);
    offset = plus(times(numbered("c", k), stride), offset);
    period *= axes[k].padded;
    stride *= axes[k].size;
  }
  module.add_flat_kernel("pad", result.count() / width,
                         fill(R"(const Index position = item * $width;
                                 $coordinates
                                 Pack<$T, $width> pack;
                                 if ($inside) {
                                   pack = load<$width>(&in0[$offset]);
                                 } else {
                                   $filler
                                 }
                                 store(&out0[position], pack);)",
                              {{"width", width},
                               {"coordinates", coordinates},
                               {"T", type_name(x.dtype)},
                               {"inside", inside},
                               {"offset", offset},
                               {"filler", for_each_lane(width, "pack.at[lane] = in1[0];")}}));
  return "pad";
}

std::string write(const Random& random, Module& module) {
  constexpr int width = 4;
  const Buffer& result = module.outputs()[0];
  constexpr std::string_view box_muller = R"(
      #pragma unroll
      for (int k = 0; k < 4; k += 2) {
        const float radius = sqrtf(-2 * logf(1 - values.at[k]));
        const float angle = 2 * $pi * values.at[k + 1];
        values.at[k] = radius * cosf(angle);
        values.at[k + 1] = radius * sinf(angle);
      })";
  const Bindings names = {{"pi", real_literal(std::numbers::pi, DType::float32)}, {"count", result.count()}};
  module.add_flat_kernel(
      "random_numbers", ceil_div(result.count(), width),
      fill(R"(const Pack<u32, 4> words = philox(item, in0[0], $key);
              Pack<float, 4> values;
              $uniform
              $shaping
              if (item < $packs) return store(&out0[item * 4], values);
              $singly)",
           {{"key", std::to_string(random.key) + "ull"},
            {"uniform", for_each_lane(width, "values.at[lane] = float(words.at[lane] >> 8) * 0x1p-24f;")},
            {"shaping", random.distribution == Distribution::normal ? fill(box_muller, names) : ""},
            {"packs", result.packs(width) ? result.count() / width : 0},
            {"singly",
             for_each_lane(
                 width,
                 fill("if (item * 4 + lane < $count) out0[item * 4 + lane] = values.at[lane];", names))}}));
  return "philox";
}

/// One thread waits, so that the rest of the GPU is free for other streams.
std::string write(const Delay& delay, Module& module) {
  constexpr double longest = 0x1p62;
  const int64_t wait = std::llround(std::clamp(delay.microseconds * 1000, 0.0, longest));
  module.add_kernel("delay", {.threads = 1},
                    fill(R"(const u64 start = nanoseconds();
                            while (i64(nanoseconds() - start) < $wait && status->report->stop == 0) {
                              $pause
                            })",
                         {{"wait", wait}, {"pause", delay.busy ? "" : "__nanosleep(1000);"}}));
  add_copy(module);
  return "delay";
}

}  // namespace graphrun::cuda
