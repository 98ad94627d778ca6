// In Softmax and Normalize, a team of threads goes over a row several times, in registers if the row fits.
// A NormalizeBlock computes the row into those registers, and takes its results on from there.
#include <algorithm>
#include <bit>

#include "core/base/checked.h"
#include "devices/cuda/codegen/formula.h"
#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/teams.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

constexpr std::string_view pack_loop = R"(
    #pragma unroll $unroll
    for (Index turn = 0; turn < $turns; ++turn) {
      if (const Index item = first + turn * $members, column = item * $width; item < end) {
    )";

/// Says where a kernel's rows come from, and where its results go.
struct RowEnds {
  /// The rows are first, and then any inputs that are as long as one row.
  std::vector<Buffer> inputs;
  /// If this is set, its steps compute the rows, which are then in no memory.
  const Formula* before = nullptr;
  int row_step = 0;
  /// If this is set, its steps take the results from the pack `result`, and store their own.
  const Formula* after = nullptr;
};

/// Writes one kernel, pass by pass. Expressions know the type of the arithmetic as T, that of sums as Sum,
/// and the element as `x`. They may name $length, $width, and $f, the suffix of C's functions.
class RowPasses {
 public:
  /// With `wide_sums`, sums are taken and kept in float64.
  RowPasses(Module& module, RowEnds ends, bool wide_sums)
      : module_(module),
        ends_(std::move(ends)),
        stored_(ends_.inputs[0].dtype),
        dtype_(arithmetic_type(stored_)),
        length_(ends_.inputs[0].shape.back()) {
    constexpr int64_t most_threads = 1024;
    constexpr int64_t few_bytes = 64;  // A thread should have about so many bytes of a row.
    constexpr int64_t most_held_bytes = 128;
    while (!moves_in_packs()) width_ /= 2;
    const int64_t members = std::min(ceil_div(length_ * size_of(dtype_), few_bytes), most_threads);
    teams_ = {.lines = ends_.inputs[0].count() / length_,
              .length = length_ / width_,
              .members = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(members)))};
    teams_.threads = std::max(teams_.members, block_threads / 2);
    held_turns_ = teams_.turns();
    if (module.fleeting())
      held_turns_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(held_turns_)));
    // A block of the most threads has 64 registers for each.
    const int64_t held_bytes = held_turns_ * width_ * size_of(stored_);
    held_ = held_bytes <= most_held_bytes;
    holds_all_ = held_ && held_bytes * std::ssize(ends_.inputs) <=
                              (teams_.threads < most_threads ? 192 : most_held_bytes);
    total_ = held_ && !wide_sums ? dtype_ : DType::float64;
    module.define(fill("using T = $T;", {{"T", type_name(dtype_)}}));
    module.define(wide_sums ? "using Sum = double;" : "using Sum = T;");
    module.define(combiner_definition("sum_of", Combiner::sum, total_));
    add_statement("$roles");
    GRAPHRUN_ASSERT(held_ || ends_.before == nullptr);
    if (!held_) return;
    // All the loads start together, so that no pass after a sum has to wait for memory.
    std::string loads;
    for (int k = 0; k < (holds_all_ ? std::ssize(ends_.inputs) : 1); ++k) {
      add_statement(numbered("Pack<$Stored, $width> held", k) + "[$turns];");
      if (k > 0 || ends_.before == nullptr) loads += numbered("held", k) + "[turn] = " + loaded(k) + ";\n";
    }
    if (ends_.before != nullptr) {
      loads += steps_of(*ends_.before, fill("held0[turn].at[$lane] = s$step;",
                                            {{"lane", width_ > 1 ? "lane" : "0"}, {"step", ends_.row_step}}));
    }
    add_pass(loads);
  }

  void add_statement(std::string_view text) { body_.append(text).push_back('\n'); }

  /// Declares `name`, the sum over the row.
  void add_sum(std::string_view name, std::string_view term) {
    add_total(name, "sum_of", identity(Combiner::sum, total_), term);
  }

  void add_largest(std::string_view name) {
    module_.define(combiner_definition("larger_of", Combiner::max, dtype_));
    add_total(name, "larger_of", identity(Combiner::max, dtype_), "x");
  }

  /// `result` knows the elements of the second and third inputs as x1 and x2.
  std::string finish(const std::string& name, const std::string& result) {
    add_pass("Pack<$Stored, $width> result;\n" +
             for_each_element(
                 "const T y = " + result + ";\nresult.at[lane] = " + converted("y", dtype_, stored_) + ";",
                 std::ssize(ends_.inputs)) +
             (ends_.after != nullptr
                  ? (width_ > 1 ? "" : "constexpr int lane = 0;\n") + steps_of(*ends_.after)
                  : "store(&" + module_.outputs().back().pointer + "[line * $length + column], result);"));
    const Bindings names =
        teams_.names({{"f", dtype_ == DType::float32 ? "f" : ""},
                      {"Stored", type_name(stored_)},
                      {"length", sized(length_)},
                      {"turns", held_ ? std::to_string(held_turns_) : sized(teams_.turns())},
                      {"width", width_},
                      {"unroll", held_ ? held_turns_ : 4}});
    module_.add_kernel(name, teams_.grid(), expand(body_, names));
    return held_ ? name + ", in registers" : name;
  }

 private:
  bool moves_in_packs() const {
    const auto packs = [&](const Buffer& buffer) { return buffer.packs(width_); };
    const auto divides = [&](const Formula* formula) {
      return formula == nullptr || formula->nest().size(0) % width_ == 0;
    };
    return length_ % width_ == 0 && std::ranges::all_of(ends_.inputs, packs) &&
           std::ranges::all_of(module_.outputs(), packs) && divides(ends_.before) && divides(ends_.after);
  }

  std::string steps_of(const Formula& formula, std::string_view then = {}) const {
    return "{\n" + formula.nest().coordinates("line", "column", length_) + formula.text(width_, then) + "}\n";
  }

  void add_pass(std::string_view for_each_pack) {
    body_.append(pack_loop).append(for_each_pack).append("\n}\n}\n");
  }

  std::string loaded(int64_t input) const {
    return "load<$width>(&" + ends_.inputs[input].pointer +
           (input == 0 ? "[line * $length + column])" : "[column])");
  }

  std::string for_each_element(const std::string& body, int64_t inputs = 1) const {
    std::string packs;
    std::string elements;
    for (int64_t k = 0; k < inputs; ++k) {
      const std::string pack = numbered("pack", k);
      packs += "const auto " + pack + " = " +
               ((k == 0 ? held_ : holds_all_) ? numbered("held", k) + "[turn]" : loaded(k)) + ";\n";
      elements += (k == 0 ? "const T x" : numbered("const T x", k)) + " = " +
                  converted(pack + ".at[lane]", stored_, dtype_) + ";\n";
    }
    return packs + for_each_lane(width_, elements + body);
  }

  void add_total(std::string_view name, std::string_view combine, std::string_view start,
                 std::string_view term) {
    const Bindings names = {
        {"name", name}, {"combine", combine}, {"start", start}, {"term", term}, {"shape", teams_.shape()}};
    add_statement(fill("auto own_$name = $start;", names));
    add_pass(for_each_element(fill("own_$name = $combine(own_$name, $term);", names)));
    add_statement(fill("const Sum $name = Sum(team_total<$shape, $combine>(own_$name));", names));
  }

  Module& module_;
  RowEnds ends_;
  DType stored_;
  DType dtype_;
  int64_t length_;
  int width_ = widest_access;
  Teams teams_;
  int64_t held_turns_;  ///< A thread that holds its part of the row has room for this many packs.
  bool held_;           ///< The row stays in registers.
  bool holds_all_;      ///< So do the other inputs.
  DType total_;         ///< A row too long to hold is also too long to add up in float32.
  std::string body_;
};

std::string write_normalize(const Normalize& normalize, const RowEnds& ends, Module& module) {
  // The square of a float32 or bfloat16 number may overflow in float32, and so may a sum of them.
  const DType dtype = ends.inputs[0].dtype;
  RowPasses passes(module, ends, dtype != DType::float16);
  std::string centered = "x";
  std::string deviation = "Sum(x)";
  if (normalize.centered) {
    // A mean far from 0 is rounded by more than the spread can bear, so it is kept as the sum of two numbers.
    passes.add_sum("sum", "Sum(x)");
    passes.add_statement("const Sum estimate = sum / $length; const T mean = T(estimate);");
    if (dtype != DType::float64) {
      passes.add_statement("const T missed = T(estimate - mean);");
      deviation = "(x - estimate)";
    } else {
      passes.add_sum("excess", "x - mean");
      passes.add_statement("const T missed = excess / $length;");
      deviation = "(x - mean - missed)";
    }
    centered = "(x - mean - missed)";
  }
  passes.add_sum("squares", deviation + " * " + deviation);
  passes.add_statement("const T factor = T(1 / sqrt(squares / $length + Sum(" +
                       real_literal(normalize.epsilon, DType::float64) + ")));");
  std::string result = centered + " * factor";
  if (ends.inputs.size() > 1) result += " * x1";
  if (ends.inputs.size() > 2) result += " + x2";
  return passes.finish("normalize", result);
}

}  // namespace

std::string write(const Softmax& softmax, Module& module) {
  RowPasses passes(module, {module.inputs()}, false);
  passes.add_largest("largest");
  passes.add_sum("sum", "exp$f(x - largest)");
  // A sum below 2 is one term of 1 plus small ones that it rounded, so those are summed apart.
  if (softmax.logarithm) passes.add_sum("rest", "(x < largest ? exp$f(x - largest) : T(0))");
  passes.add_statement(softmax.logarithm ? "const T shift = sum < 2 ? log1p$f(rest) : log$f(sum);"
                                         : "const T scale = 1 / sum;");
  return passes.finish("softmax", softmax.logarithm ? "x - largest - shift" : "exp$f(x - largest) * scale");
}

std::string write(const Normalize& normalize, Module& module) {
  return write_normalize(normalize, {module.inputs()}, module);
}

std::string write(const NormalizeBlock& block, Module& module) {
  const std::span<const Buffer> inputs = module.inputs();
  const std::span<const Buffer> outputs = module.outputs();
  const Fused& first = *block.before.cluster;
  const Formula before(module, first, inputs.first(block.before.inputs), outputs.first(outputs.size() - 1));
  Buffer rows;
  rows.dtype = first.steps[first.results.back().step].dtype;
  rows.shape = sizes(first.results.back().dims);
  rows.strides = row_major_strides(rows.shape);
  rows.alignment = widest_access;
  const std::span<const Buffer> later = inputs.subspan(block.before.inputs);
  const int own = block.after ? block.after->inputs : 0;
  RowEnds ends{{rows}, &before, first.results.back().step};
  ends.inputs.insert(ends.inputs.end(), later.begin() + own, later.end());

  std::vector<Buffer> taken = {rows};
  taken.insert(taken.end(), later.begin(), later.begin() + own);
  std::optional<Formula> after;
  if (block.after) {
    const Fused& last = *block.after->cluster;
    ends.after = &after.emplace(module, last, taken, outputs.last(1));
    for (int index = 0; index < std::ssize(last.steps); ++index) {
      if (last.steps[index].kind == Step::Kind::load && last.steps[index].args[0] == 0)
        after->redirect(index, "result.at[lane]");
    }
  }
  return write_normalize(block.normalize, ends, module) + ", with the steps around it";
}

}  // namespace graphrun::cuda
