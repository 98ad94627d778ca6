// The node cases of the ONNX package, lowered and then run by the evaluator.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>

#include "core/formats/files.h"
#include "core/ops/operators.h"
#include "straight_line.h"

namespace graphrun::test {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Equals;

struct Case {
  std::string name;
  Model model;
  Inputs inputs;
  std::vector<Tensor> wanted;
};

Inputs read_data(const fs::path& folder, const std::string& prefix, const Strings& names) {
  Inputs values;
  for (const auto& [name, value] : read_values(folder / "test_data_set_0", {prefix, names})) {
    values[name] = std::get<Tensor>(value);
  }
  return values;
}

/// Nothing if it uses an operator outside the table, or values that are not tensors of our types.
std::optional<Case> read_case(const fs::path& folder, const std::set<std::string_view>& operators) {
  try {
    Case result{.name = folder.filename(), .model = read_model(folder / "model.onnx")};
    const ModelGraph& graph = result.model.graph;
    const auto in_table = [&](const ModelNode& node) { return operators.contains(node.op); };
    if (!std::ranges::all_of(graph.nodes, in_table)) return std::nullopt;
    Strings names;
    for (const ModelInput& input : result.model.inputs) names.push_back(input.name);
    result.inputs = read_data(folder, "input", names);
    const Inputs wanted = read_data(folder, "output", graph.outputs);
    for (const std::string& name : graph.outputs) result.wanted.push_back(wanted.at(name));
    return result;
  } catch (const Error& error) {
    CHECK_THAT(error.what(), ContainsSubstring("not supported") || ContainsSubstring("only tensors"));
    return std::nullopt;
  }
}

const std::vector<Case>& cases() {
  const char* root = std::getenv("GRAPHRUN_ONNX_CASES");
  if (root == nullptr) SKIP("GRAPHRUN_ONNX_CASES does not name the folder of ONNX's node cases");
  static const std::vector<Case> all = [&] {
    std::set<std::string_view> operators;
    for (const OperatorSummary& summary : list_operators()) {
      // Those whose shapes depend on their data need stages.
      if (summary.family != "selection") operators.insert(summary.name);
    }
    std::vector<Case> found;
    for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(root), {})) {
      if (std::optional<Case> next = read_case(folder, operators)) found.push_back(std::move(*next));
    }
    return found;
  }();
  return all;
}

/// ONNX's own tolerance, except that bfloat16 gets two of its steps, as in ONNX's runner.
bool matches(const Tensor& got, const Tensor& wanted, int64_t k) {
  if (!is_float(wanted.dtype())) return got.integer_at(k) == wanted.integer_at(k);
  const double a = got.double_at(k);
  const double b = wanted.double_at(k);
  if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= 1e-7 + ((wanted.dtype() == DType::bfloat16 ? 0x1p-6 : 1e-3) * std::abs(b));
}

/// The first element that differs, if any. They have one type and shape.
std::string difference(const Tensor& got, const Tensor& wanted) {
  for (int64_t k = 0; k < wanted.count(); ++k) {
    if (!matches(got, wanted, k)) return format_element(got, k) + " for " + format_element(wanted, k);
  }
  return {};
}

}  // namespace

TEST_CASE("every ONNX node case gives the same results from constants as from inputs of symbolic shape") {
  for (const Case& test : cases()) {
    INFO(test.name);
    const std::vector<Tensor> from_constants = lower(test.model, test.inputs, Feed::constant).run();
    const std::vector<Tensor> results = lower(test.model, test.inputs, Feed::symbolic).run();
    for (size_t k = 0; k < results.size(); ++k) {
      REQUIRE(describe(results[k]) == describe(test.wanted[k]));
      REQUIRE(describe(from_constants[k]) == describe(test.wanted[k]));
      CHECK_THAT(difference(results[k], from_constants[k]), Equals(""));
    }
  }
  CHECK(cases().size() >= 1400);
}

TEST_CASE("every operator that takes float32 takes float16, and keeps the type") {
  for (const Case& test : cases()) {
    const auto& nodes = test.model.graph.nodes;
    if (nodes.size() != 1 || nodes[0].op.starts_with("Cast") || test.inputs.empty()) continue;
    INFO(test.name);
    Inputs inputs = test.inputs;
    for (auto& [name, value] : inputs)
      value = value.dtype() == DType::float32 ? value.cast(DType::float16) : value;
    const auto is_half = [](const auto& input) { return input.second.dtype() == DType::float16; };
    if (nodes[0].attribute("dtype") != nullptr || nodes[0].op == "BitCast" ||
        nodes[0].op == "MelWeightMatrix" || std::ranges::none_of(inputs, is_half) ||
        test.wanted[0].dtype() != DType::float32) {
      continue;
    }
    const Graph graph = lower(test.model, inputs, Feed::symbolic).program.graph;
    CHECK(to_string(graph.type(graph.results[0])) == describe(DType::float16, test.wanted[0].shape()));
  }
}

TEST_CASE("an operator with empty inputs is refused, or gives results of the promised shape") {
  for (const Case& test : cases()) {
    for (int axis = 0; axis < 4 && test.model.graph.nodes.size() == 1; ++axis) {
      INFO(test.name << ", axis " << axis);
      Inputs inputs = test.inputs;
      for (auto& [name, value] : inputs) {
        const bool is_data = is_float(value.dtype()) || name == test.model.inputs[0].name;
        if (!is_data || axis >= value.rank()) continue;
        Shape shape = value.shape();
        shape[axis] = 0;
        value = Tensor(value.dtype(), shape);
      }
      try {
        const Lowered lowered = lower(test.model, inputs, Feed::symbolic);
        const Graph& graph = lowered.program.graph;
        const Tensor result = lowered.run()[0];
        CHECK(describe(result) == to_string(graph.type(graph.results[0])));
      } catch (const Error& error) {
        CHECK_FALSE(std::string_view(error.what()).empty());
      }
    }
  }
}

}  // namespace graphrun::test
