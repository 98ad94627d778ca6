#include "core/passes/cluster_graph.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "core/base/sorted.h"

namespace graphrun {

ClusterGraph::ClusterGraph(size_t node_count) : clusters_(node_count) {
  for (const NodeId id : clusters_.ids()) clusters_[id] = {.parent = id, .rank = id.index(), .last = id};
}

void ClusterGraph::add_edge(NodeId from, NodeId to) {
  clusters_[from].successors.push_back(to);
  clusters_[to].predecessors.push_back(from);
}

NodeId ClusterGraph::cluster_of(NodeId node) {
  while (clusters_[node].parent != node) {
    node = clusters_[node].parent = clusters_[clusters_[node].parent].parent;
  }
  return node;
}

std::vector<NodeId> ClusterGraph::reach(NodeId start, NodeId goal, std::vector<NodeId> Cluster::* edges,
                                        NodeId& blocker) {
  const auto [low, high] = std::minmax({clusters_[start].rank, clusters_[goal].rank});
  std::vector<NodeId> found;
  ++search_;
  for (std::vector<NodeId> pending = {start}; !pending.empty();) {
    const NodeId from = pending.back();
    pending.pop_back();
    for (NodeId& next : clusters_[from].*edges) {
      next = cluster_of(next);
      Cluster& cluster = clusters_[next];
      if (next == goal && from != start) {
        blocker = from;
        return {};
      }
      if (cluster.rank <= low || cluster.rank >= high || std::exchange(cluster.visited, search_) == search_)
        continue;
      found.push_back(next);
      pending.push_back(next);
    }
  }
  return found;
}

NodeId ClusterGraph::path_between(NodeId producer, NodeId consumer) {
  NodeId blocker;
  reach(producer, consumer, &Cluster::successors, blocker);
  return blocker;
}

NodeId ClusterGraph::merge(NodeId producer, NodeId consumer) {
  NodeId blocker;
  std::vector<NodeId> later = reach(producer, consumer, &Cluster::successors, blocker);
  if (blocker) return blocker;
  if (!later.empty()) {
    // The clusters in `later` must follow the merged cluster, and those that the consumer needs must come
    // before it. The three groups are reassigned the ranks that they hold now.
    std::vector<NodeId> order = reach(consumer, producer, &Cluster::predecessors, blocker);
    const auto rank = [&](NodeId id) { return clusters_[id].rank; };
    std::ranges::sort(order, {}, rank);
    std::ranges::sort(later, {}, rank);
    order.push_back(producer);
    order.push_back(consumer);
    order.insert(order.end(), later.begin(), later.end());
    std::vector<uint32_t> places(order.size());
    std::ranges::transform(order, places.begin(), rank);
    std::ranges::sort(places);
    for (size_t k = 0; k < order.size(); ++k) clusters_[order[k]].rank = places[k];
  }
  absorb(producer, consumer);
  return {};
}

void ClusterGraph::absorb(NodeId producer, NodeId consumer) {
  Cluster& from = clusters_[producer];
  Cluster& into = clusters_[consumer];
  from.parent = consumer;
  into.last = std::max(into.last, from.last);
  for (const auto edges : {&Cluster::successors, &Cluster::predecessors}) {
    std::vector<NodeId>& list = into.*edges;
    list.insert(list.end(), (from.*edges).begin(), (from.*edges).end());
    from.*edges = {};
    for (NodeId& other : list) other = cluster_of(other);
    std::erase(list, consumer);
    sort_unique(list);
  }
}

std::vector<NodeId> ClusterGraph::sorted() {
  IdVector<NodeId, uint32_t> waiting(clusters_.size());
  for (const Cluster& cluster : clusters_) {
    for (const NodeId next : cluster.successors) ++waiting[cluster_of(next)];
  }
  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
  for (const NodeId id : clusters_.ids()) {
    if (clusters_[id].parent == id && waiting[id] == 0) ready.push(clusters_[id].last);
  }
  std::vector<NodeId> order;
  while (!ready.empty()) {
    order.push_back(cluster_of(ready.top()));
    ready.pop();
    for (const NodeId next : clusters_[order.back()].successors) {
      if (--waiting[cluster_of(next)] == 0) ready.push(clusters_[cluster_of(next)].last);
    }
  }
  return order;
}

}  // namespace graphrun
