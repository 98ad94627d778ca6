#include "cli/workload.h"

#include <algorithm>
#include <charconv>

#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/launch.h"
#include "core/base/text.h"
#include "core/engine/agreement.h"

namespace graphrun::cli {
namespace {

/// Names may hold `=`. What follows it in a --pin or a --dim never does, so there the last one splits.
std::pair<std::string, std::string> split(const std::string& text, size_t equals, std::string_view flag,
                                          std::string_view form) {
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
    refuse("{} {}: write it as {}", flag, quote(text), form);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

GivenInput parse_input(const std::string& text, const ValueFolders& folders) {
  const auto [name, value] = split(text, text.find('='), "--input", "NAME=FILE or NAME=[1,2]");
  std::error_code ignored;
  if (std::filesystem::exists(value, ignored)) return {name, read_value(value, folders), value};
  const bool looks_literal = std::string_view("[{-\"").find(value[0]) != std::string_view::npos ||
                             value == "true" || value == "false" ||
                             value.find_first_not_of("0123456789.eE+-") == std::string::npos;
  if (looks_literal)
    return {name, within("--input " + quote(name), [&] { return parse_value(value, folders); }), "literal"};
  if (value.starts_with("~/")) refuse("--input {}: the shell did not expand the ~; write $HOME", quote(text));
  if (value.find_first_not_of("0123456789.+-, ()[]") == std::string::npos)
    refuse("--input {}: write it as NAME=FILE or NAME=[1,2]", quote(text));
  return {name, read_value(value, folders), value};  // Which says why it cannot be read.
}

std::pair<std::string, int64_t> parse_dim(const std::string& text) {
  const auto [name, value] = split(text, text.rfind('='), "--dim", "NAME=N");
  int64_t size = 0;
  const auto [end, problem] = std::from_chars(value.data(), value.data() + value.size(), size);
  const std::string_view rest = end;
  const bool whole =
      rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == std::string_view::npos);
  if (problem != std::errc() || !whole || size < 0)
    refuse("--dim {}: {} is not a size", quote(name), quote(value));
  return {name, size};
}

PinRule parse_pin(const std::string& text) {
  const auto [glob, device] = split(text, text.rfind('='), "--pin", "GLOB=DEVICE");
  if (lower_case(device) == "auto") return {glob};
  return {glob, within("--pin " + quote(glob), [&] { return parse_device_name(device); })};
}

}  // namespace

std::unique_ptr<Workload> load_workload(const Options& options, DecisionLog& log,
                                        std::vector<NamedValue>* expected,
                                        std::vector<std::string>* problems) {
  WorkloadOptions wanted{.fetches = options.fetches, .targets = options.targets, .seed = options.seed};
  for (const std::string& text : options.dims) {
    const auto [name, size] = parse_dim(text);
    wanted.dims[name] = size;
  }
  std::ranges::transform(options.pins, std::back_inserter(wanted.pins), parse_pin);

  const OperatorCatalog catalog = operator_catalog();
  const ValueFolders folders{{options.allowed_folders.begin(), options.allowed_folders.end()}, options.graph};
  Model model = read_model(options.graph, {folders.allowed, &catalog, options.allow_newer_opset}, problems);
  if (!options.load_variables.empty()) {
    Strings names;
    for (const ModelVariable& variable : model.variables) names.push_back(variable.name);
    const std::vector<NamedValue> values = read_checkpoint(options.load_variables, names, folders);
    within(printable(options.load_variables), [&] { set_variables(model, values); });
  }
  wanted.ranks = ranks_of(options);
  require_same_model(wanted.ranks);
  const bool reads = is_first(wanted.ranks);
  if (reads && !options.load_inputs.empty()) {
    TestDataRole role;
    for (const ModelInput& input : model.inputs) role.names.push_back(input.name);
    for (NamedValue& value : read_values(options.load_inputs, role, folders))
      wanted.inputs.push_back({value.name, std::move(value.value), options.load_inputs});
  }
  for (const std::string& text : reads ? options.inputs : Strings())
    wanted.inputs.push_back(parse_input(text, folders));
  if (reads && expected != nullptr && !options.expect.empty()) {
    *expected = read_values(options.expect, {"output", model.graph.outputs}, folders);
    if (expected->empty()) refuse("{}: it holds no values to compare with", printable(options.expect));
    for (const NamedValue& value : *expected) wanted.also_fetch.push_back(value.name);
  }
  if (reads) protect_read_files(options);
  announce_inputs(wanted.ranks, model, wanted.inputs);
  wanted.also_fetch = from_first(wanted.ranks, wanted.also_fetch);

  auto workload = std::make_unique<Workload>(std::move(model), std::move(wanted), log, problems);
  for (const PinRule& rule : workload->pins) {
    log_note(fmt::format("--pin {} matches {}, now {}", quote(rule.glob), count_of(rule.matches, "node"),
                         rule.device ? "pinned to " + to_string(*rule.device) : "unpinned"));
  }
  for (const AssumedDim& dim : workload->inputs.assumed()) {
    log.warn("dim-assumed", fmt::format("the dimension {} is taken as {}; set it with --dim {}=N",
                                        quote(dim.name), dim.size, printable(dim.name)));
  }
  return workload;
}

}  // namespace graphrun::cli
