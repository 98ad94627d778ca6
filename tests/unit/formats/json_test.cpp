#include <fmt/format.h>

#include <algorithm>

#include "core/base/hash.h"
#include "core/tensor/random.h"
#include "tests/unit/formats/common.h"

namespace graphrun {
namespace {

Model parse(std::string_view text) { return parse_json_model(text, "g.json"); }

ModelNode parse_node(std::string_view fields) {
  return parse(fmt::format(R"({{"nodes": [{{"name": "n", "op": "Op", {}}}], "outputs": []}})", fields))
      .graph.nodes.at(0);
}

AttributeValue parse_attribute(std::string_view text, std::string_view name = "a") {
  return parse_node(fmt::format(R"("attrs": {{"{}": {}}})", name, text)).attributes.at(0).value;
}

ModelInput parse_input(std::string_view fields) {
  return parse(fmt::format(R"({{"inputs": [{{"name": "x", {}}}], "nodes": [], "outputs": []}})", fields))
      .inputs.at(0);
}

template <typename Unit>
std::string encode(std::basic_string_view<Unit> text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Unit) - 1 - i : i)));
    }
  }
  return bytes;
}

TEST_CASE("a graph of format version 1 is read with all its keys") {
  const Model model = read_model(fixture("graph_v1.json"));
  CHECK(model.name == "version one");
  CHECK(model.opset == 18);
  CHECK(model.inputs.at(0).shape == std::vector<ModelDim>{"batch", 4});
  CHECK(show(model.inputs.at(1).default_value) == "bool[] true");
  CHECK(model.variables.at(0).device == "cpu:0");
  CHECK(identical(model.variables[0].value,
                  random_tensor(Distribution::normal, DType::float32, {4, 2}, 7, 0.5)));
  CHECK(show(model.variables.at(1).value) == "float32[] 0");
  CHECK(model.graph.outputs == Strings{"y", "total", "table"});

  const std::vector<ModelNode>& nodes = model.graph.nodes;
  REQUIRE(nodes.size() == 7);
  CHECK(show(*nodes[0].attribute("value")) == "float32[3] 0 1 -2");
  CHECK(show(*nodes[1].attribute("value")) == "float32[2] 0.25 -inf");
  CHECK(nodes[2].op == "Gemm");
  CHECK(nodes[2].line == 17);
  CHECK(nodes[2].device == "cpu:0");
  CHECK(nodes[2].expensive == true);
  CHECK(show(*nodes[2].attribute("alpha")) == "literal float32[] 0.5");
  CHECK_FALSE(nodes[3].expensive.has_value());
  CHECK(std::get<std::string>(nodes[3].inputs.at(0)) == "h");
  CHECK(std::holds_alternative<std::monostate>(nodes[3].inputs.at(1)));
  CHECK(show(nodes[3].inputs.at(2)) == "literal int64[] 6");
  CHECK(show(nodes[4].inputs.at(1)) == "literal int64[2] 1 1");
  CHECK(nodes[4].outputs == Strings{"left", "right"});
  CHECK(nodes[5].after == Strings{"halves"});
  const ModelGraph& branch = std::get<std::vector<ModelGraph>>(*nodes[6].attribute("then_branch")).at(0);
  CHECK(branch.nodes.at(0).line == 22);
  CHECK(branch.outputs == Strings{"r"});
}

TEST_CASE("a graph needs only nodes and outputs") {
  const Model model = parse(R"({"$schema": "s", "doc": ["d"], "nodes": [], "outputs": []})");
  CHECK(model.name == "g");
  CHECK(model.file == "g.json");
  CHECK(model.opset == 21);
  CHECK_THROWS_WITH(parse(R"({"nodes": []})"), R"(g.json: "outputs" is missing)");
  CHECK_THROWS_WITH(parse(R"({"outputs": []})"), R"(g.json: "nodes" is missing)");
  CHECK_THROWS_WITH(parse("[]"), ContainsSubstring("expected a graph"));
}

TEST_CASE("a later format version is refused by number, before its unknown keys") {
  CHECK_THROWS_WITH(parse(R"({"new": 1, "graphrun": 2})"), ContainsSubstring("graph format 2"));
}

TEST_CASE("a misspelt key is an error with its line, its node and the nearest name") {
  CHECK_THROWS_WITH(
      parse("{\"nodes\": [\n{\"name\": \"h\", \"op\": \"Relu\",\n\"input\": 1\n}], \"outputs\": []}"),
      R"(g.json:3: node "h": unknown key "input"; did you mean "inputs"?)");
  CHECK_THROWS_WITH(parse(R"({"node": []})"), ContainsSubstring(R"(did you mean "nodes"?)"));
  CHECK_THROWS_WITH(parse_input(R"("shap": [])"), ContainsSubstring(R"(input "x": unknown key "shap"; did)"));
  CHECK_THROWS_WITH(parse_value(R"({"fil": 1})"), ContainsSubstring(R"(did you mean "fill"?)"));
  CHECK_THROWS_WITH(parse_node(R"("keepdims": 1)"), ContainsSubstring("the keys here are name, op"));
}

TEST_CASE("a list of one needs no brackets") {
  const ModelNode node = parse_node(R"("inputs": "h", "after": "a", "outputs": "o")");
  CHECK(std::get<std::string>(node.inputs.at(0)) == "h");
  CHECK(node.after == Strings{"a"});
  CHECK(node.outputs == Strings{"o"});
}

TEST_CASE("a dimension of -1 or null is a symbol of its own") {
  CHECK(parse_input(R"("shape": [-1, null, "n", 4.0, "5"])").shape ==
        std::vector<ModelDim>{"x:0", "x:1", "n", 4, 5});
  CHECK_FALSE(parse_input(R"("dtype": "int8")").shape.has_value());
  CHECK_THROWS_WITH(parse_input(R"("shape": [-2])"), ContainsSubstring("-2 is not a size"));
  CHECK_THROWS_WITH(parse_input(R"("shape": [1.5])"), ContainsSubstring("expected a whole number, not 1.5"));
}

TEST_CASE("an input and its default give each other their type") {
  CHECK(show(parse_input(R"("dtype": "double", "default": [1, 2])").default_value) == "float64[2] 1 2");
  CHECK(parse_input(R"("default": {"dtype": "int8", "data": 1})").dtype == DType::int8);
}

TEST_CASE("attributes take the kind that their spelling shows") {
  CHECK(show(parse_attribute("[]")) == "literal int64[0]");
  CHECK(show(parse_attribute("true")) == "literal bool[] true");
  CHECK(std::get<std::string>(parse_attribute(R"("inf")")) == "inf");
  CHECK(std::get<Strings>(parse_attribute(R"(["a", "b"])")) == Strings{"a", "b"});
  CHECK(std::get<std::vector<Strings>>(parse_attribute(R"(["a", ["b", "c"]])")) ==
        std::vector<Strings>{{"a"}, {"b", "c"}});
  CHECK(show(parse_attribute(R"({"data": [1]})")) == "int64[1] 1");
  CHECK(show(parse_attribute("[1, 2]", "value")) == "literal int64[2] 1 2");
  CHECK(show(parse_attribute(R"(["nan", 1])", "value")) == "literal float32[2] nan 1");
  const auto regions = std::get<std::vector<ModelGraph>>(
      parse_attribute(R"([{"nodes": [], "outputs": []}, {"inputs": ["i"], "nodes": [], "outputs": ["i"]}])"));
  CHECK(regions.at(1).parameters == Strings{"i"});
}

TEST_CASE("tensors are read in every form") {
  const auto tensor = [](std::string_view text) { return show(parse_value(text)); };
  CHECK(tensor(R"({"dtype": "int8", "shape": [2, 2], "data": [1, 2, 3, 4.0]})") == "int8[2,2] 1 2 3 4");
  CHECK(tensor(R"({"dtype": "float", "data": [[1, "nan"], ["inf", "-inf"]]})") ==
        "float32[2,2] 1 nan inf -inf");
  CHECK(tensor(R"({"dtype": 7, "shape": [1], "fill": 9007199254740993})") == "int64[1] 9007199254740993");
  CHECK(tensor(R"({"shape": [0, 3], "data": []})") == "int64[0,3]");
  CHECK(tensor(R"({"shape": [2], "fill": 0})") == "float32[2] 0 0");
  CHECK(tensor("[1.5, NaN, 2.5, -Infinity, Infinity, 0.0]") == "literal float32[6] 1.5 nan 2.5 -inf inf 0");
  CHECK(tensor("18446744073709551615") == "literal uint64[] 18446744073709551615");
  CHECK(tensor("-inf") == "literal float32[] -inf");
}

TEST_CASE("a tensor that contradicts itself is refused") {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"shape": [3], "data": [1, 2]})", "takes 3 numbers"},
      {R"({"shape": [3, 2], "data": [[1, 2, 3], [4, 5, 6]]})", "nested as [2,3]"},
      {"[[1, 2], [3]]", "rows differ in length"},
      {"[[1], 2]", "expected a list of 1"},
      {"[1, [2]]", "expected a number, not a list"},
      {"[1, null]", "expected a number, not null"},
      {R"({"dtype": "uint8", "data": [256]})", "uint8 cannot hold 256"},
      {R"({"dtype": "flaot32", "data": 1})", R"(did you mean "float32"?)"},
      {R"({"shape": [1], "data": 1, "fill": 1})", "cannot have both"},
      {R"({"shape": [1]})", "needs one of"},
      {R"({"fill": 1})", R"("shape" is missing)"},
      {R"({"shape": [1], "fill": 1, "seed": 1})", R"("seed" goes only with "random")"},
      {R"({"shape": [1], "random": "gauss"})", R"("normal" or "uniform")"},
      {R"({"shape": [1], "random": "normal", "scale": NaN})", "expected a finite number"},
      {R"({"shape": [-1], "fill": 1})", "negative size"},
      {R"({"shape": [4294967296, 4294967296], "fill": 1})", "too many elements"},
      {R"({"shape": [100000000, 1000000], "fill": 1})", "would expand to"},
  };
  for (const auto& [text, message] : cases) CHECK_THROWS_WITH(parse_value(text), ContainsSubstring(message));
}

TEST_CASE("random tensors without a seed differ, by their names") {
  const std::string random = R"("value": {"shape": [8], "random": "uniform"})";
  const std::string branch = fmt::format(
      R"({{"nodes": [{{"name": "a", "op": "Constant", "attrs": {{{}}}}}], "outputs": []}})", random);
  const Model model = parse(fmt::format(R"({{"variables": [{{"name": "a", {0}}}, {{"name": "b", {0}}}],
      "nodes": [{{"name": "if", "op": "If", "attrs": {{"then": {1}, "else": {1}}}}}], "outputs": []}})",
                                        random, branch));
  const auto in_branch = [&](std::string_view name) {
    return show(std::get<std::vector<ModelGraph>>(*model.graph.nodes[0].attribute(name))[0]
                    .nodes[0]
                    .attributes[0]
                    .value);
  };
  CHECK(identical(model.variables[0].value,
                  random_tensor(Distribution::uniform, DType::float32, {8}, hash_text("a"))));
  CHECK(show(model.variables[0].value) != show(model.variables[1].value));
  CHECK(in_branch("then") != in_branch("else"));
  CHECK(in_branch("then") != show(model.variables[0].value));
}

TEST_CASE("comments, trailing commas and any line ending leave strings and lines as they are") {
  for (const std::string_view end : {"\n", "\r\n", "\r"}) {
    const Model model = parse(fmt::format(
        R"(// it's "quoted{0}{{"name": "a//b /* \" ,] # NaN\\", /* one{0}two */ "nodes": [ # three{0})"
        R"({{"name": "n", "op": "Op",}}, /* , */ ], "outputs": ["n",],}} // end)",
        end));
    CHECK(model.name == R"(a//b /* " ,] # NaN\)");
    CHECK(model.graph.nodes.at(0).line == 4);
  }
}

TEST_CASE("text is read by its byte-order mark, and UTF-16 or UTF-32 without one is named as the cause") {
#define GRAPH "\ufeff{\"name\": \"\u00e9\U0001f600\", \"nodes\": [], \"outputs\": []}"
  const TempDir dir;
  const auto name_in = [&](std::string_view contents) { return read_model(dir.write("g", contents)).name; };
  CHECK(name_in(GRAPH) == "\u00e9\U0001f600");
  for (const bool big_endian : {false, true}) {
    const std::string utf16 = encode(std::u16string_view(u"" GRAPH), big_endian);
    const std::string utf32 = encode(std::u32string_view(U"" GRAPH), big_endian);
    CHECK(name_in(utf16) == "\u00e9\U0001f600");
    CHECK(name_in(utf32) == "\u00e9\U0001f600");
    CHECK_THROWS_WITH(name_in(utf16.substr(2)), ContainsSubstring("without a byte-order mark"));
    CHECK_THROWS_WITH(name_in(utf32.substr(4)), ContainsSubstring("without a byte-order mark"));
    CHECK_THROWS_WITH(name_in(utf32.substr(0, 9)), ContainsSubstring("UTF-32 text is cut short"));
  }
#undef GRAPH
  CHECK_THROWS_WITH(name_in("{\"name\": \"caf\xe9\"}"), ContainsSubstring("save it as UTF-8"));
  CHECK_THROWS_WITH(name_in(encode(std::u16string_view(u"\ufeff[\"\xdc00\"]"), false)),
                    ContainsSubstring("not valid UTF-16"));
}

TEST_CASE("broken JSON is refused at its line") {
  CHECK_THROWS_WITH(parse("{\n\"a\": 1\n\"b\": 2}"), StartsWith("g.json:3: invalid JSON at column 3"));
  CHECK_THROWS_WITH(parse("{\"op\": 1,\n\"op\": 2}"),
                    R"(g.json:2: the key "op" is given twice, first on line 1)");
  CHECK_THROWS_WITH(parse("{'nodes': []}"), ContainsSubstring("double quotes"));
  for (const char* text :
       {"", "[,]", "[1,,]", "[1] 2", "[1] /* open", "[1] /", "[NaNa]", "[1NaN]", "[1e999]"}) {
    CHECK_THROWS_WITH(parse_value(text), ContainsSubstring("invalid JSON"));
  }
}

TEST_CASE("deep nesting is refused without using the stack") {
  CHECK_THROWS_WITH(parse(std::string(1'000'000, '[')), ContainsSubstring("nested more than 256 deep"));
  CHECK_THROWS_WITH(parse_value(std::string(40, '[') + std::string(40, ']')),
                    ContainsSubstring("40 dimensions"));
}

TEST_CASE("all problems are listed, and what is faulty keeps its names") {
  Strings problems;
  const Model model = parse_json_model(R"({"nmae": "g",
      "inputs": [{"name": "x", "dtype": "flaot32"}],
      "variables": [{"name": "w"}],
      "nodes": [
        {"name": "a", "op": "Split", "outputs": ["l", "r"], "expensive": "yes"},
        {"op": "Relu"},
        {"name": "loop", "op": "While", "attrs": {"body": {"nodes": [{"name": "b"}], "outputs": []}}}],
      "outputs": ["a"]})",
                                       "g.json", {}, &problems);
  CHECK(problems ==
        Strings{R"(g.json:1: unknown key "nmae"; did you mean "name"?)",
                R"(g.json:2: input "x": "dtype": unknown type "flaot32"; did you mean "float32"?)",
                R"(g.json:3: variable "w": "value" is missing)",
                R"(g.json:5: node "a": "expensive": expected true or false, not the string "yes")",
                R"(g.json:6: node "nodes[1]": "name" is missing)",
                R"(g.json:7: node "loop/b": "op" is missing)"});
  Strings faulty;
  for (const ModelNode& node : model.graph.nodes) {
    if (node.op.empty()) faulty.push_back(node.name);
  }
  CHECK(faulty == Strings{"x", "w", "a", "nodes[1]"});
  CHECK(model.graph.nodes.at(2).outputs == Strings{"l", "r"});
}

}  // namespace
}  // namespace graphrun
