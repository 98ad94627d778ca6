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

/// Moves out of a loop's body the views of its parameters, and their way to other devices, so that what
/// does not change from trip to trip is sent once.
class InvariantHoister {
 public:
  InvariantHoister(Graph& body, Node& loop, Graph& outer) : body_(body), loop_(loop), outer_(outer) {}

  void run() {
    Rewriter rewriter(body_);
    IdVector<ValueId, ValueId> outside(body_.values.size());
    for (const NodeId id : body_.nodes.ids()) {
      const Node& old = body_.nodes[id];
      Node node = rewriter.translate(id);
      if (const auto* input = old.as<Input>()) outside[old.outputs[0]] = loop_.inputs[input->index];
      if (old.is<View>() && old.after.empty() && outside[old.inputs[0]]) {
        outside[old.outputs[0]] =
            add_outside(old.primitive, outside[old.inputs[0]], old, body_.values[old.outputs[0]].label);
      }
      for (size_t k = 0; k < old.inputs.size() && !old.is<If, Loop>(); ++k) {
        const ValueId invariant = outside[old.inputs[k]];
        if (invariant && body_.producer(old.inputs[k]).device != old.device)
          node.inputs[k] = parameter(invariant, old, rewriter.graph());
      }
      rewriter.replace(id, std::move(node));
    }
    body_ = rewriter.finish();
    remove_dead_nodes(body_);
  }

 private:
  ValueId add_outside(Primitive view, ValueId input, const Node& like, Label label) {
    const NodeId id = outer_.add(
        {.primitive = std::move(view), .inputs = {input}, .origin = like.origin, .device = like.device});
    outer_.values[outer_.nodes[id].outputs[0]].label = label;
    return outer_.nodes[id].outputs[0];
  }

  /// A new parameter of the body: `invariant`, brought to `user`'s device before the loop.
  ValueId parameter(ValueId invariant, const Node& user, Graph& body) {
    ValueId& value = parameters_[{invariant, user.device}];
    if (value) return value;
    const Type type = outer_.type(invariant);
    const Label label = outer_.values[invariant].label;
    const Input input{static_cast<int>(loop_.inputs.size()), type};
    loop_.inputs.push_back(add_outside(View{Reshape{type.dims}}, invariant, user, label));
    value = body
                .nodes[body.add(
                    {.primitive = input, .origin = outer_.producer(invariant).origin, .device = user.device})]
                .outputs[0];
    body.values[value].label = label;
    return value;
  }

  Graph& body_;
  Node& loop_;
  Graph& outer_;
  std::map<std::pair<ValueId, DeviceId>, ValueId> parameters_;
};

void hoist_invariants(Program& program, Graph& graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<Loop>)) return;
  Rewriter rewriter(graph);
  for (const NodeId id : graph.nodes.ids()) {
    Node node = rewriter.translate(id);
    if (const auto* loop = node.as<Loop>())
      InvariantHoister(program.regions[loop->body], node, rewriter.graph()).run();
    rewriter.replace(id, std::move(node));
  }
  graph = rewriter.finish();
  remove_dead_nodes(graph);
}

}  // namespace

void partition(Program& program, const PassContext& context) {
  if (context.devices.size() == 1) return;
  for_each_graph(program, [&](Graph& graph) { hoist_invariants(program, graph); });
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
