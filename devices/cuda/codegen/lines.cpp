// Reductions and running totals, along any axes.
#include <algorithm>

#include "core/base/checked.h"
#include "core/ir/axis_split.h"
#include "devices/cuda/codegen/formula.h"
#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/teams.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

/// Expressions over a type Total, which a function `combine` takes in either order.
struct Totals {
  std::string definitions;
  int64_t bytes;  ///< At least a Total's.
  std::string identity;
  std::string element;  ///< A position's, from the steps.
  std::string result;   ///< From `total`.
};

Totals plain_totals(Combiner combiner, DType dtype, DType total, std::string_view element) {
  return {fill("using Total = $T;\n\n$combine",
               {{"T", type_name(total)}, {"combine", combiner_definition("combine", combiner, total)}}),
          size_of(total), identity(combiner, total), converted(element, dtype, total),
          converted("total", total, dtype)};
}

/// Which axes of a formula's nest are kept, and how its threads cover them.
struct Reduction {
  Axes kept;
  Axes reduced;
  bool along_rows;  ///< Axis 0, and so a thread's lanes, are reduced. Otherwise each lane has a line.
  int width = 1;
  Teams teams;

  Reduction(const Fused& fused, Formula& formula, const Module& module) {
    Nest& nest = formula.nest();
    const std::optional<int> load = largest_load(fused, formula);
    if (load) {
      nest.follow(formula.walk_of(*load));
      width = formula.width_for(module.inputs()[fused.steps[*load].args[0]], formula.walk_of(*load), false);
    }
    for (const int axis : nest.all_axes())
      (nest.stride(Formula::result_walk, axis) == 0 ? reduced : kept).push_back(axis);
    along_rows = nest.stride(Formula::result_walk, 0) == 0;
    teams = along_rows ? Teams::plan(nest.count(kept), nest.count(reduced) / width, 1)
                       : Teams::plan(nest.count(kept) / width, nest.count(reduced), nest.size(0) / width);
  }

  static std::optional<int> largest_load(const Fused& fused, const Formula& formula) {
    const Nest& nest = formula.nest();
    std::optional<int> largest;
    int64_t most = 0;
    for (int step = 0; step < std::ssize(fused.steps); ++step) {
      if (fused.steps[step].kind != Step::Kind::load || !nest.is_regular(formula.walk_of(step))) continue;
      Axes moving = nest.all_axes();
      std::erase_if(moving, [&](int axis) { return nest.stride(formula.walk_of(step), axis) == 0; });
      if (const int64_t bytes = nest.count(moving) * size_of(fused.steps[step].dtype); bytes > most) {
        most = bytes;
        largest = step;
      }
    }
    return largest;
  }
};

/// `partials` holds each line's chunks side by side.
void add_merging_kernel(const Totals& totals, std::string_view partials, int64_t chunks, Module& module) {
  const Buffer& result = module.outputs().back();
  Teams teams = Teams::plan(result.count(), chunks, 1);
  teams.chunks = 1;
  module.add_kernel("merge_chunks", teams.grid(),
                    fill(R"($roles
                            Total total = $identity;
                            for (Index k = member; k < end; k += $members) total = combine(total, $partials[line * $chunks + k]);
                            total = $team_total;
                            if (member == 0 && line < $lines) $output[line] = $result;)",
                         {{"roles", teams.roles()},
                          {"identity", totals.identity},
                          {"members", teams.members},
                          {"partials", partials},
                          {"chunks", chunks},
                          {"team_total", teams.call("team_total", "combine", "total")},
                          {"lines", teams.lines},
                          {"output", result.pointer},
                          {"result", totals.result}}));
}

std::string add_reducing_kernels(const Formula& formula, const Reduction& how, const Totals& totals,
                                 Module& module) {
  constexpr int64_t cheap = 32;
  const Nest& nest = formula.nest();
  const Teams& teams = how.teams;
  const Buffer& result = module.outputs().back();
  const int lanes = how.along_rows ? 1 : how.width;
  const std::string partials =
      teams.chunks > 1 ? module.add_scratch("Total", result.count() * teams.chunks * totals.bytes) : "";
  module.define(totals.definitions);
  Bindings names = {{"lane", lanes > 1 ? "lane" : "0"},
                    {"element", totals.element},
                    {"identity", totals.identity},
                    {"lines", teams.lines},
                    {"chunks", teams.chunks},
                    {"partials", partials},
                    {"output", result.pointer},
                    {"result", totals.result},
                    {"offset", nest.offset(Formula::result_walk, "lane")},
                    {"team_total", teams.call("team_total", "combine", "totals[lane]")}};
  names.emplace_back("keep", fill(teams.chunks > 1 ? "$partials[($offset) * $chunks + blockIdx.y] = total"
                                                   : "$output[$offset] = $result",
                                  names));
  module.add_kernel(
      "reduce", teams.grid(),
      fill(R"($roles
              $kept
              Total totals[$lanes];
              $start
              #pragma unroll $unroll
              for (Index k = begin + member; k < end; k += $members) {
                $reduced
                $steps
              }
              $finish)",
           {{"roles", teams.roles()},
            {"kept", nest.coordinates(how.kept, times("line", lanes))},
            {"lanes", lanes},
            {"start", for_each_lane(lanes, fill("totals[lane] = $identity;", names))},
            {"unroll", teams.turns() >= 4 && formula.cost() <= cheap ? 4 : 1},
            {"members", teams.members},
            {"reduced", nest.coordinates(how.reduced, times("k", how.width / lanes))},
            {"steps",
             formula.text(how.width, fill("totals[$lane] = combine(totals[$lane], $element);", names))},
            {"finish", for_each_lane(lanes, fill(R"(const Total total = $team_total;
                                                    if (member == 0 && line < $lines) $keep;)",
                                                 names))}}));
  if (teams.chunks > 1) add_merging_kernel(totals, partials, teams.chunks, module);
  return fill("reduce $what, $members to a line$chunks", {{"what", how.along_rows ? "rows" : "columns"},
                                                          {"members", teams.members},
                                                          {"chunks", teams.chunks > 1 ? ", in chunks" : ""}});
}

}  // namespace

std::string write_reduction(const Fused& fused, Module& module) {
  const Combiner combiner = fused.tail->combiner;
  const Buffer& result = module.outputs().back();
  if (element_count(sizes(fused.space)) == 0) {
    module.add_flat_kernel("fill", result.count(),
                           result.pointer + "[item] = " + identity(combiner, result.dtype) + ";");
    return "fill";
  }
  Formula formula(module, fused);
  const Reduction how(fused, formula, module);
  // The teams make a sum a tree, which float32 can hold unless the branches are long. A product's parts may
  // overflow.
  constexpr int64_t long_branch = 512;
  const bool widens =
      result.dtype == DType::float32 &&
      (combiner == Combiner::product || (combiner == Combiner::sum && how.teams.turns() > long_branch));
  const Totals totals = plain_totals(combiner, result.dtype, widens ? DType::float64 : result.dtype,
                                     numbered("s", fused.results.back().step));
  return add_reducing_kernels(formula, how, totals, module);
}

std::string write(const ArgReduce& reduce, Module& module) {
  const Buffer& x = module.inputs()[0];
  const AxisSplit split(x.shape, reduce.axis);
  const Dims dims = static_dims(x.shape);
  const Fused fused{.space = dims,
                    .steps = {{Step::Kind::load, x.dtype}, {Step::Kind::position, DType::int64}},
                    .results = {{0, dims}},
                    .tail = Reduce{reduce.combiner, reduce.axis, reduce.axis + 1}};
  const Totals totals{.definitions = fill(R"(
          struct Total {
            $T value;
            Index position;  // Negative for none.
          };

          __device__ __forceinline__ Total combine(Total a, Total b) {
            const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
            const bool tie = a.value == b.value || (a_nan && b_nan);
            const bool a_wins = tie ? a.position $later b.position : a_nan || a.value $beats b.value;
            return b.position < 0 || (a.position >= 0 && a_wins) ? a : b;
          })",
                                          {{"T", type_name(x.dtype)},
                                           {"later", reduce.last_of_ties ? ">" : "<"},
                                           {"beats", reduce.combiner == Combiner::max ? ">" : "<"}}),
                      .bytes = 2 * sizeof(int64_t),
                      .identity = "Total{0, -1}",
                      .element = "Total{s0, Index(s1)}",
                      .result = coordinate("total.position", split.inner, split.length, x.count())};
  Formula formula(module, fused);
  return add_reducing_kernels(formula, Reduction(fused, formula, module), totals, module);
}

/// An item is a run of elements, which its thread scans alone. With chunks, a first kernel finds their
/// totals.
std::string write(const Prefix& prefix, Module& module) {
  const Buffer& x = module.inputs()[0];
  const AxisSplit split(x.shape, prefix.axis);
  const auto run = static_cast<int>(std::min<int64_t>(split.length, 4));
  const Teams teams = Teams::plan(split.lines(), ceil_div(split.length, run), split.inner);
  const Totals totals =
      plain_totals(prefix.combiner, x.dtype, is_float(x.dtype) ? DType::float64 : x.dtype, "in0[offset]");
  module.define(totals.definitions);
  const Walk starts(Shape{split.outer, split.inner}, Strides{split.length * split.inner, 1});
  Bindings names = {
      {"roles", teams.roles()},
      {"identity", totals.identity},
      {"element", totals.element},
      {"result", totals.result},
      {"run", run},
      {"members", teams.members},
      {"turns", teams.turns()},
      {"chunks", teams.chunks},
      {"lines", teams.lines},
      {"team_total", teams.call("team_total", "combine", "carry")},
      {"team_scan", teams.call("team_scan", "combine", "own, before")},
      {"partials",
       teams.chunks > 1 ? module.add_scratch("Total", teams.lines * teams.chunks * totals.bytes) : ""}};
  const auto for_each_element = [&](std::string_view body) {
    return for_each_lane(
        run, fill(R"(if (const Index k = item * $run + lane; item < end && k < $length) {
                                        const Index offset = $start + $along * $inner;
                                        $body
                                      })",
                  {{"run", run},
                   {"length", split.length},
                   {"start", starts.offset("line")},
                   {"inner", split.inner},
                   {"along", prefix.reverse ? fill("($last - k)", {{"last", split.length - 1}}) : "k"},
                   {"body", fill(body, names)}}));
  };
  names.emplace_back("add_up", for_each_element("carry = combine(carry, $element);"));
  names.emplace_back("scan_run",
                     for_each_element(prefix.exclusive ? "running[lane] = own;\nown = combine(own, $element);"
                                                       : "running[lane] = own = combine(own, $element);"));
  names.emplace_back(
      "store_run",
      for_each_element("const Total total = combine(before, running[lane]);\nout0[offset] = $result;"));
  std::string earlier_chunks;
  if (teams.chunks > 1) {
    module.add_kernel("chunk_totals", teams.grid(),
                      fill(R"(
        $roles
        Total carry = $identity;
        for (Index item = begin + member; item < end; item += $members) {
          $add_up
        }
        carry = $team_total;
        if (member == 0 && line < $lines) $partials[line * $chunks + blockIdx.y] = carry;)",
                           names));
    earlier_chunks = fill(R"(
        for (int k = member; k < int(blockIdx.y) && line < $lines; k += $members) {
          carry = combine(carry, $partials[line * $chunks + k]);
        }
        carry = $team_total;)",
                          names);
  }
  names.emplace_back("earlier_chunks", earlier_chunks);
  module.add_kernel("scan", teams.grid(),
                    fill(R"(
      $roles
      Total carry = $identity;
      $earlier_chunks
      #pragma unroll 1
      for (Index turn = 0; turn < $turns; ++turn) {
        const Index item = begin + turn * $members + member;
        Total running[$run], own = $identity, before = carry;
        $scan_run
        carry = combine(carry, $team_scan);
        $store_run
      })",
                         names));
  return teams.chunks > 1 ? "scan, in chunks" : "scan";
}

}  // namespace graphrun::cuda
