#include "core/exec/addresses.h"

#include "core/plan/totals.h"

namespace graphrun {

Addresses::Addresses(const Plan& plan, const LoadedPlan& loaded, Runtime& runtime)
    : plan_(plan), loaded_(loaded), runtime_(runtime), starts_(plan.regions.size() + 1) {
  for (const DeviceId device : plan.devices.ids()) {
    const int64_t bytes = plan.main.memory.bytes[device];
    arenas_.push_back(bytes > 0 && runtime.is_local(device) ? runtime.device(device).allocate(bytes)
                                                            : nullptr);
  }
  const IdVector<VariableId, bool> used = used_variables(plan.program);
  for (const VariableId id : plan.program.variables.ids()) {
    const Variable& variable = plan.program.variables[id];
    variables_.push_back(loaded.variable(id));
    if (variables_[id] != nullptr || !used[id] || !runtime.is_local(variable.device)) continue;
    Device& device = runtime.device(variable.device);
    variables_[id] = temporaries_.emplace_back(device.allocate(variable.byte_size())).get();
    if (variable.initial) device.upload(variables_[id], variable.initial.data(), variable.byte_size());
  }
  const IdVector<ValueId, Place> places = lay_out({}, DeviceBytes(plan.devices.size()), {});
  first_result_ = table_.size();
  for (const ValueId result : plan.program.graph.results) append(places[result]);
  table_.push_back(nullptr);  // This gives even a last node with no operands an entry.
}

IdVector<ValueId, Addresses::Place> Addresses::lay_out(RegionId region, const DeviceBytes& start,
                                                       const std::vector<Place>& parameters) {
  const Graph& graph = plan_.graph(region);
  IdVector<ValueId, Place> places(graph.values.size());
  IdVector<NodeId, size_t> starts;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    for (const ValueId output : node.outputs) {
      const Value& value = graph.values[output];
      places[output] = value.layout.base == output ? place_of_base(region, output, start, parameters)
                                                   : places[value.layout.base];
      places[output].offset += value.layout.offset * size_of(value.type.dtype);
    }
    starts.push_back(table_.size());
    if (!plan_.segment(region).schedule.nodes[id].task) continue;
    std::vector<Place> inputs;
    for (const ValueId input : node.inputs) append(inputs.emplace_back(places[input]));
    for (const ValueId output : node.outputs) append(places[output]);
    if (const auto* write = node.as<Write>()) {
      append({variables_[write->variable], write->first * size_of(graph.type(node.inputs[0]).dtype)});
    }
    for (const RegionId inner : regions_of(node)) {
      DeviceBytes inner_start = start;
      for (const DeviceId device : start.ids())
        inner_start[device] += plan_.segment(region).memory.region_offsets.at(id)[device];
      lay_out(inner, inner_start, inputs);
    }
  }
  starts_[segment_index(region)] = std::move(starts);
  return places;
}

Addresses::Place Addresses::place_of_base(RegionId region, ValueId id, const DeviceBytes& start,
                                          const std::vector<Place>& parameters) {
  const Graph& graph = plan_.graph(region);
  const Value& value = graph.values[id];
  const Node& node = graph.producer(id);
  if (!runtime_.is_local(node.device)) return {};
  if (node.is<Constant>()) return {loaded_.constant(node)};
  if (value.layout.variable)
    return {variables_[value.layout.variable], value.layout.variable_offset * size_of(value.type.dtype)};
  if (const auto* input = node.as<Input>()) {
    if (region) return parameters[input->index];
    inputs_by_index_.resize(std::max<size_t>(inputs_by_index_.size(), input->index + 1));
    inputs_by_index_[input->index].push_back(inputs_.size());
    inputs_.push_back({input->index, node.device});
    return {.input = static_cast<int>(inputs_.size() - 1)};
  }
  const int64_t offset = plan_.segment(region).memory.offsets[id];
  return offset < 0 ? Place() : Place{arenas_[node.device].get(), start[node.device] + offset};
}

void Addresses::append(const Place& place) {
  if (place.input >= 0) inputs_[place.input].patches.emplace_back(table_.size(), place.offset);
  table_.push_back(place.base != nullptr ? place.base + place.offset : nullptr);
}

void Addresses::bind(int index, const Tensor& value, bool refilled) {
  if (index >= std::ssize(inputs_by_index_)) return;
  for (const size_t entry : inputs_by_index_[index]) {
    BoundInput& input = inputs_[entry];
    if (!refilled && input.value.identity() == value.identity()) continue;
    Device& device = runtime_.device(input.device);
    input.value = value;
    if (device.spec().asynchronous) {
      if (!input.copy) input.copy = device.allocate(value.byte_size());
      device.upload(input.copy.get(), value.raw().data(), value.byte_size());
    }
    // Kernels only read their inputs.
    std::byte* base = input.copy ? input.copy.get() : const_cast<std::byte*>(value.data());
    for (const auto& [slot, offset] : input.patches) table_[slot] = base + offset;
  }
}

Tensor Addresses::result(size_t index) const {
  const Graph& graph = plan_.program.graph;
  const ValueId value = graph.results[index];
  const Type& type = graph.type(value);
  if (type.count() == 0) return {type.dtype, type.shape()};
  const DeviceId device = graph.producer(value).device;
  if (!runtime_.is_local(device)) return {};
  return runtime_.download(device, Memory(arenas_[device], table_[first_result_ + index]), type);
}

bool Addresses::is_shared(size_t index) const {
  const Graph& graph = plan_.program.graph;
  const VariableId variable = graph.values[graph.values[graph.results[index]].layout.base].layout.variable;
  return variable && loaded_.variable(variable) != nullptr;
}

}  // namespace graphrun
