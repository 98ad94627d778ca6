#include <algorithm>
#include <map>
#include <tuple>

#include "core/base/text.h"
#include "core/ir/rewriter.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

/// The user's nodes inside `node` that take its input number `input`.
std::vector<OriginId> readers_of(const Node& node, size_t input) {
  std::vector<OriginId> readers;
  if (const auto* fused = node.as<Fused>()) {
    const auto index = static_cast<int>(input);
    const auto loads = [&](int step) {
      return fused->steps[step].kind == Step::Kind::load && fused->steps[step].args[0] == index;
    };
    for (const Step& step : fused->steps) {
      const auto arguments = std::span(step.args).first(info(step.function).arity);
      if (step.kind == Step::Kind::apply && std::ranges::any_of(arguments, loads))
        readers.push_back(step.origin);
    }
  }
  if (readers.empty()) readers.push_back(node.origin);
  return readers;
}

class Partitioner {
 public:
  Partitioner(Program& program, const Graph& graph, const PassContext& context)
      : program_(program),
        from_(graph),
        context_(context),
        rewriter_(graph),
        graph_(rewriter_.graph()),
        main_(&graph == &program.graph) {}

  Graph run() {
    for (const NodeId id : from_.nodes.ids()) {
      Node node = rewriter_.translate(id);
      const bool owns_regions = node.is<If, Loop>();
      for (size_t k = 0; k < node.inputs.size() && !owns_regions; ++k) {
        node.inputs[k] = bring(node.inputs[k], node.device, readers_of(node, k), "edge");
      }
      for (NodeId& before : node.after) {
        // The executor itself orders a loop or a branch with the work around it.
        if (!owns_regions && !graph_.nodes[before].is<If, Loop>()) before = signal(before, node);
      }
      rewriter_.replace(id, std::move(node));
    }
    for (const ValueId old : from_.results) {
      const bool stays = context_.placement.leave_data_on_devices && context_.whole_program;
      graph_.results.push_back(stays ? rewriter_[old] : bring(rewriter_[old], host, {}, "output"));
    }
    return rewriter_.finish();
  }

 private:
  /// Whether a node is made again wherever it is needed, not sent: it is there before any step starts.
  bool is_resident(const Node& node) const {
    return node.after.empty() &&
           (node.is<Constant>() || (node.is<Input>() && main_ && context_.placement.leave_data_on_devices));
  }

  /// Whether it is better to bring a view's input, and take the view again, than to send the view.
  bool is_retaken(const Node& node) const {
    const auto* view = node.as<View>();
    if (view == nullptr || !node.after.empty()) return false;
    if (is_resident(graph_.producer(view_source(graph_, node.inputs[0])))) return true;
    return std::holds_alternative<Broadcast>(view->how) && !program_.origins[node.origin].pin;
  }

  /// `value` as it is known on `device`.
  ValueId bring(ValueId value, DeviceId device, const std::vector<OriginId>& consumers,
                std::string_view reason) {
    if (graph_.producer(value).device == device) return value;
    Node producer = graph_.producer(value);
    const auto [entry, fresh] = arrivals_.try_emplace({value, device});
    ValueId& arrived = entry->second;
    if (is_resident(producer) || is_retaken(producer)) {
      if (!producer.inputs.empty()) producer.inputs[0] = bring(producer.inputs[0], device, consumers, reason);
      producer.device = device;
      if (fresh) arrived = graph_.nodes[graph_.add(std::move(producer))].outputs[0];
    } else {
      if (producer.is<Input>() && main_) reason = "input";
      if (fresh)
        arrived = graph_.nodes[transfer(graph_.values[value].producer, value, device, reason)].outputs[0];
      add_consumers(graph_.producer(arrived), consumers);
    }
    graph_.values[arrived].label = graph_.values[value].label;
    return arrived;
  }

  /// A node on `waiter`'s device that ends after `before` does.
  NodeId signal(NodeId before, const Node& waiter) {
    if (graph_.nodes[before].device == waiter.device || is_resident(graph_.nodes[before])) return before;
    NodeId& arrived = signals_[{before, waiter.device}];
    if (!arrived) arrived = transfer(before, {}, waiter.device, "control");
    add_consumers(graph_.nodes[arrived], {waiter.origin});
    return arrived;
  }

  /// Adds the Send and the Recv, and returns the Recv.
  NodeId transfer(NodeId producer, ValueId value, DeviceId to, std::string_view reason) {
    const Label label = value ? graph_.values[value].label : Label();
    const OriginId origin = label.origin ? label.origin : graph_.nodes[producer].origin;
    const DeviceId from = graph_.nodes[producer].device;
    const TransferId id = program_.transfers.add({
        .tensor = value ? name_of(program_, graph_, value) : "^" + program_.origins[origin].name,
        .from = from,
        .to = to,
        .bytes = value ? graph_.type(value).byte_size() : 0,
        .producer = origin,
        .reason = reason,
    });
    Node send{.primitive = Send{id}, .origin = origin, .device = from};
    if (value) {
      send.inputs = {value};
    } else {
      send.after = {producer};
    }
    graph_.add(std::move(send));
    const Transfer& made = program_.transfers[id];
    if (context_.log.enabled()) {
      context_.log.note(origin, "sent", reason, "{} goes from {} to {}: {}", Quoted{made.tensor},
                        label_of(context_.devices[from]), label_of(context_.devices[to]),
                        format_bytes(made.bytes));
    }
    return graph_.add({.primitive = Recv{id, value ? std::optional(graph_.type(value)) : std::nullopt},
                       .origin = origin,
                       .device = to});
  }

  void add_consumers(const Node& recv, const std::vector<OriginId>& consumers) {
    std::vector<OriginId>& known = program_.transfers[recv.as<Recv>()->transfer].consumers;
    for (const OriginId consumer : consumers) {
      if (known.empty() || known.back() != consumer) known.push_back(consumer);
    }
  }

  Program& program_;
  const Graph& from_;
  const PassContext& context_;
  Rewriter rewriter_;
  Graph& graph_;
  bool main_;
  std::map<std::pair<ValueId, DeviceId>, ValueId> arrivals_;
  std::map<std::pair<NodeId, DeviceId>, NodeId> signals_;
};

}  // namespace

void partition(Program& program, const PassContext& context) {
  if (context.devices.size() == 1) return;
  hoist_invariants(program);
  for_each_graph(program, [&](Graph& graph) {
    graph = Partitioner(program, graph, context).run();
    // Every Recv has a Send that will meet it, so it stays even if nothing reads it.
    for (const NodeId id : graph.nodes.ids()) {
      if (graph.nodes[id].is<Recv>()) graph.targets.push_back(id);
    }
    remove_dead_nodes(graph);
  });
}

}  // namespace graphrun
