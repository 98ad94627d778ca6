// In Softmax and Normalize, a team of threads goes over a row several times, in registers if the row fits.
#include <algorithm>
#include <bit>

#include "core/base/checked.h"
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

/// Writes one kernel, pass by pass. Expressions know the type as T, that of sums as Sum, and the element as
/// `x`. They may name $length, $width, and $f, the suffix of C's functions.
class RowPasses {
 public:
  /// With `wide_sums`, sums are taken and kept in float64.
  RowPasses(Module& module, bool wide_sums)
      : module_(module), dtype_(module.inputs()[0].dtype), length_(module.inputs()[0].shape.back()) {
    constexpr int64_t most_threads = 1024;
    constexpr int64_t few_bytes = 64;  // A thread should have about so many bytes of a row.
    constexpr int64_t most_held_bytes = 128;
    const auto packs = [&](const Buffer& buffer) { return length_ % width_ == 0 && buffer.packs(width_); };
    while (!std::ranges::all_of(module.inputs(), packs) || !packs(module.outputs()[0])) width_ /= 2;
    const int64_t members = std::min(ceil_div(length_ * size_of(dtype_), few_bytes), most_threads);
    teams_ = {.lines = module.inputs()[0].count() / length_,
              .length = length_ / width_,
              .members = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(members)))};
    teams_.threads = std::max(teams_.members, block_threads / 2);
    held_ = teams_.turns() * width_ * size_of(dtype_) <= most_held_bytes;
    total_ = held_ && !wide_sums ? dtype_ : DType::float64;
    module.define(fill("using T = $T;", {{"T", type_name(dtype_)}}));
    module.define(wide_sums ? "using Sum = double;" : "using Sum = T;");
    module.define(combiner_definition("sum_of", Combiner::sum, total_));
    add_statement("$roles");
    if (!held_) return;
    add_statement("Pack<T, $width> held[$turns];");
    add_pass("held[turn] = $loaded;");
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

  /// `preparation` runs for each pack, which starts at `column`.
  std::string finish(const std::string& name, const std::string& result,
                     const std::string& preparation = {}) {
    add_pass(preparation + "Pack<T, $width> result;\n" +
             for_each_element("result.at[lane] = " + result + ";") +
             "store(&out0[line * $length + column], result);");
    const Bindings names = teams_.names({{"f", dtype_ == DType::float32 ? "f" : ""},
                                         {"length", length_},
                                         {"width", width_},
                                         {"unroll", held_ ? teams_.turns() : 4},
                                         {"loaded", "load<$width>(&in0[line * $length + column])"},
                                         {"pack", held_ ? "held[turn]" : "$loaded"}});
    module_.add_kernel(name, teams_.grid(), expand(body_, names));
    return held_ ? name + ", in registers" : name;
  }

 private:
  void add_pass(std::string_view for_each_pack) {
    body_.append(pack_loop).append(for_each_pack).append("\n}\n}\n");
  }

  std::string for_each_element(const std::string& body) const {
    return "const auto pack = $pack;\n" + for_each_lane(width_, "const T x = pack.at[lane];\n" + body);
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
  DType dtype_;
  int64_t length_;
  int width_ = widest_access;
  Teams teams_;
  bool held_;
  DType total_;  ///< A row too long to hold is also too long to add up in float32.
  std::string body_;
};

}  // namespace

std::string write(const Softmax& softmax, Module& module) {
  RowPasses passes(module, false);
  passes.add_largest("largest");
  passes.add_sum("sum", "exp$f(x - largest)");
  // A sum below 2 is one term of 1 plus small ones that it rounded, so those are summed apart.
  if (softmax.logarithm) passes.add_sum("rest", "(x < largest ? exp$f(x - largest) : T(0))");
  passes.add_statement(softmax.logarithm ? "const T shift = sum < 2 ? log1p$f(rest) : log$f(sum);"
                                         : "const T scale = 1 / sum;");
  return passes.finish("softmax", softmax.logarithm ? "x - largest - shift" : "exp$f(x - largest) * scale");
}

std::string write(const Normalize& normalize, Module& module) {
  // The square of a float32 number may overflow in float32, and so may a sum of them.
  RowPasses passes(module, true);
  std::string centered = "x";
  std::string deviation = "Sum(x)";
  if (normalize.centered) {
    // A mean far from 0 is rounded by more than the spread can bear, so it is kept as the sum of two numbers.
    passes.add_sum("sum", "Sum(x)");
    passes.add_statement("const Sum estimate = sum / $length; const T mean = T(estimate);");
    if (module.inputs()[0].dtype == DType::float32) {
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
  passes.add_statement("const T factor = T(1 / sqrt(squares / $length + " +
                       real_literal(normalize.epsilon, DType::float64) + "));");
  std::string result = centered + " * factor";
  std::string loads;
  if (module.inputs().size() > 1) {
    loads += "const auto scale = load<$width>(&in1[column]);\n";
    result += " * scale.at[lane]";
  }
  if (module.inputs().size() > 2) {
    loads += "const auto shift = load<$width>(&in2[column]);\n";
    result += " + shift.at[lane]";
  }
  return passes.finish("normalize", result, loads);
}

}  // namespace graphrun::cuda
