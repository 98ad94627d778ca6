#include "core/workload/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/model/batched_scan.h"
#include "core/model/optional_inputs.h"
#include "core/workload/guess_dims.h"

namespace graphrun {
namespace {

std::set<std::string> names_of(const std::vector<GivenInput>& inputs) {
  std::set<std::string> names;
  for (const GivenInput& input : inputs) names.insert(input.name);
  return names;
}

void apply(PinRule& rule, const Outline& outline, IdVector<OriginId, Origin>& origins) {
  std::vector<std::string_view> names;
  for (const OriginId id : origins.ids()) {
    const Item& item = outline.items[id];
    if (item.node == nullptr && item.role != Role::variable) continue;
    names.emplace_back(item.name);
    if (!glob_matches(rule.glob, item.name)) continue;
    ++rule.matches;
    origins[id].pin = rule.device;
    // As in the file, a pin on a node covers the nodes inside it. A Replicate's replicas keep their devices.
    if (item.role == Role::join || (item.regions.empty() && item.members.empty())) continue;
    for (Origin& inner : origins) {
      if (inner.is_node && inner.replica == item.replica && inner.name.starts_with(item.name + "/"))
        inner.pin = rule.device;
    }
  }
  if (rule.matches == 0)
    refuse("{}: --pin {} matches no node{}", outline.model->file, quote(rule.glob),
           suggestion(rule.glob, names));
}

std::vector<NamedUse> find_values(const Outline& outline, const Strings& names) {
  if (names.empty()) return {};
  const std::vector<NamedUse> known = fetchable_values(outline);
  std::vector<NamedUse> found;
  for (const std::string& name : names) {
    const Strings& outputs = outline.model->graph.outputs;
    const auto output = std::ranges::find(outputs, name);
    const std::optional<Use> use = output != outputs.end() ? outline.main.results[output - outputs.begin()]
                                                           : find_value(outline, known, name);
    if (!use)
      refuse("{}: it has no value named {} to compare{}", outline.model->file, quote(name),
             nearest_name(known, name));
    found.push_back({name, *use});
  }
  IdVector<OriginId, size_t> position(outline.items.size());
  for (size_t k = 0; k < outline.main.items.size(); ++k) position[outline.main.items[k]] = k;
  std::ranges::stable_sort(found, {}, [&](const NamedUse& value) { return position[value.use.item]; });
  return found;
}

/// Replaces the assumed sizes, other than a batch's, if the graph cannot be lowered with them.
void settle_dims(Workload& workload, const WorkloadOptions& options) {
  Strings open;
  for (const AssumedDim& dim : workload.inputs.assumed()) {
    if (!dim.leading) open.push_back(dim.name);
  }
  if (open.empty()) return;
  const auto assume = [&](const DimSizes& guesses) {
    DecisionLog repeated;
    workload.inputs = Inputs(workload.model, options.inputs, options.dims, options.seed, repeated, guesses);
  };
  assume(guess_dims(workload.model, open, [&](const DimSizes& guesses) -> Trial {
    Trial trial;
    try {
      assume(guesses);
      Strings problems;
      trial.primitives = std::ssize(workload.lower_first(&problems).program.graph.nodes);
      if (!problems.empty()) workload.lower_first();  // They may all be in what is not needed.
      return {true};
    } catch (const Error&) {
      return trial;
    }
  }));
}

}  // namespace

Workload::Workload(Model source, WorkloadOptions options, DecisionLog& log,
                   std::vector<std::string>* problems)
    : model(without_batched_scans(with_optional_inputs_settled(std::move(source), names_of(options.inputs)))),
      outline(make_outline(model, operator_catalog(), problems)),
      origins(origins_of(outline)),
      inputs(model, options.inputs, options.dims, options.seed, log),
      pins(std::move(options.pins)),
      seed(options.seed),
      first_draws(std::move(options.first_draws)),
      sharer(options.sharer) {
  warn_of_newer_opset(model, log);
  if (problems != nullptr && !problems->empty()) return;
  selection = select(outline, options.fetches, options.targets);
  also_fetched = find_values(outline, options.also_fetch);
  // Operators make their optional results only on demand.
  for (const auto* values : {&selection.fetches, &also_fetched}) {
    for (const NamedUse& value : *values) {
      int& wanted = outline.items[value.use.item].results_wanted;
      wanted = std::max(wanted, value.use.result + 1);
    }
  }
  for (PinRule& rule : pins) apply(rule, outline, origins);
  settle_dims(*this, options);
}

StageRequest Workload::first_request(const Progress& progress) {
  StageRequest request{
      .outline = outline,
      .origins = origins,
      .region = outline.main,
      .progress = progress,
      .targets = selection.targets,
      .type_of = [this](Use use) { return inputs.all()[outline.items[use.item].index].type; },
      .elements_of = [this](Use use) { return share_input(outline.items[use.item].index); },
      .seed = seed,
  };
  for (const NamedUse& value : selection.fetches) request.wanted.push_back(value.use);
  for (const NamedUse& value : also_fetched) request.wanted.push_back(value.use);
  return request;
}

LoweredStage Workload::lower_first(std::vector<std::string>* problems) {
  const Progress none;
  StageRequest request = first_request(none);
  request.problems = problems;
  LoweredStage lowered = lower(request);
  for (const auto& [parameter, range] : index_ranges(lowered.program, lowered.program.graph)) {
    inputs.set_range(outline.items[lowered.stage.parameters[parameter].item].index, range);
  }
  return lowered;
}

const Tensor& Workload::input(size_t index) {
  const std::scoped_lock lock(inputs_mutex_);
  return inputs.value(index);
}

const Tensor& Workload::share_input(size_t index) {
  if (sharer) inputs.set_value(index, sharer(inputs, index));
  return inputs.value(index);
}

int64_t Workload::node_count() const { return std::ranges::count(origins, true, &Origin::is_node); }

void warn_of_newer_opset(const Model& model, DecisionLog& log) {
  if (model.newer_opset.empty()) return;
  log.warn("opset-unknown", fmt::format("{}: {}, so it is read as that one", model.file, model.newer_opset));
}

}  // namespace graphrun
