#include "core/exec/site_links.h"

#include <unordered_set>

#include "core/base/sorted.h"
#include "core/ir/storage.h"

namespace graphrun {
namespace {

using SiteIds = std::vector<SiteId>;

void append(SiteIds& to, const SiteIds& more) { to.insert(to.end(), more.begin(), more.end()); }

class SegmentLinker {
 public:
  SegmentLinker(const Plan& plan, RegionId region, const std::map<RegionId, SegmentSites>& all,
                Recorder& recorder)
      : plan_(plan),
        graph_(plan.graph(region)),
        memory_(plan.segment(region).memory),
        all_(all),
        sites_(all.at(region)),
        recorder_(recorder),
        readers_(readers_of_bytes(graph_)),
        held_(holds_result(graph_)),
        needs_(graph_.nodes.size()) {}

  /// A region starts after `before`, and after its own last trip. Returns the sites with which it ends.
  SiteIds run(SiteIds before) {
    for (const NodeId id : graph_.nodes.ids()) find_needs(id);
    SiteIds ends = {sites_.entry};
    for (const NodeId id : graph_.nodes.ids()) {
      if (!sites_.nodes[id]) continue;
      link(id);
      if (!followed_.contains(sites_.nodes[id])) ends.push_back(sites_.nodes[id]);
    }
    append(before, ends);
    recorder_.link(sites_.entry, std::move(before));
    return ends;
  }

 private:
  /// A node that does not run passes on what it needs.
  void find_needs(NodeId id) {
    const Node& node = graph_.nodes[id];
    SiteIds& needs = needs_[id];
    for_each_predecessor(graph_, node, [&](NodeId other) {
      if (sites_.nodes[other]) return needs.push_back(sites_.nodes[other]);
      append(needs, needs_[other]);
    });
    sort_unique(needs);
    if (!sites_.nodes[id]) return;
    if (needs.empty()) needs.push_back(sites_.entry);
    followed_.insert(needs.begin(), needs.end());
    if (const auto* send = node.as<Send>()) sends_[send->transfer] = id;
  }

  /// A Send may run while its value's kernel is only queued, so the copy waits for both.
  void add_senders(SiteIds& after, TransferId transfer) const {
    const Collective group = plan_.program.transfers[transfer].collective.value_or(Collective{transfer, 1});
    for (int k = 0; k < group.members; ++k) {
      const auto send = sends_.find(TransferId(group.first.index() + k));
      if (send == sends_.end()) continue;
      after.push_back(sites_.nodes[send->second]);
      append(after, needs_[send->second]);
    }
  }

  void link(NodeId id) {
    const Node& node = graph_.nodes[id];
    SiteIds after = needs_[id];
    for (const RegionId inner : regions_of(node))
      append(after, SegmentLinker(plan_, inner, all_, recorder_).run(needs_[id]));
    const auto copy = sites_.copies.find(id);
    if (copy == sites_.copies.end())
      return recorder_.link(sites_.nodes[id], std::move(after), results_of(node));
    add_senders(after, node.as<Recv>()->transfer);
    sort_unique(after);
    recorder_.link(copy->second, after, results_of(node));
    after.push_back(copy->second);
    recorder_.link(sites_.nodes[id], std::move(after));
  }

  std::vector<SiteResult> results_of(const Node& node) const {
    std::vector<SiteResult> results;
    for (const ValueId value : node.outputs) {
      if (memory_.offsets[value] < 0) continue;
      SiteResult& result = results.emplace_back(
          SiteResult{node.device, memory_.offsets[value], graph_.type(value).byte_size(), {}, held_[value]});
      for (const NodeId reader : readers_[value]) {
        if (sites_.nodes[reader]) result.readers.push_back(sites_.nodes[reader]);
      }
    }
    return results;
  }

  const Plan& plan_;
  const Graph& graph_;
  const MemoryPlan& memory_;
  const std::map<RegionId, SegmentSites>& all_;
  const SegmentSites& sites_;
  Recorder& recorder_;
  IdVector<ValueId, std::vector<NodeId>> readers_;
  const IdVector<ValueId, bool> held_;
  IdVector<NodeId, SiteIds> needs_;
  std::unordered_set<SiteId> followed_;
  std::map<TransferId, NodeId> sends_;
};

}  // namespace

void link_sites(const Plan& plan, const std::map<RegionId, SegmentSites>& sites, Recorder& recorder) {
  SegmentLinker(plan, {}, sites, recorder).run({});
}

}  // namespace graphrun
