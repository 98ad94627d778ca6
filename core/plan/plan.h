// A plan is pure data: what runs where, in which order, and in which bytes. Making one touches no device.
#pragma once

#include <map>
#include <vector>

#include "core/base/decision.h"
#include "core/cost/cost.h"
#include "core/device/spec.h"
#include "core/ir/graph.h"

namespace graphrun {

enum class TaskKind : uint8_t {
  compute,  ///< Runs kernels on a thread of the pool.
  enqueue,  ///< Queues kernels on a stream. For the host it is done once they are queued.
  fence,    ///< Ends when its one predecessor's stream has got that far.
  send,
  recv,
  control,  ///< A loop or a branch: ends when its regions have.
};

/// Where a node of a batch is queued.
struct BatchSlot {
  int stream = 0;
  std::vector<int> after;  ///< Earlier nodes of the batch, on other streams, by position.
};

struct Task {
  TaskKind kind = TaskKind::compute;
  DeviceId device;
  int stream = 0;
  std::vector<NodeId> nodes;         ///< A flat list, in order.
  std::vector<BatchSlot> slots;      ///< One for each node, if the device is to record and replay them.
  std::vector<TaskId> predecessors;  ///< Sorted.
  TaskId sender;                     ///< For a Recv. It is no predecessor: either may arrive first.
  bool offered = false;              ///< It is worth handing to another thread.
  double cost_us = 0;
  double priority = 0;  ///< The cost of the longest way from its start to the end.
};

struct NodeSchedule {
  TaskId task;  ///< None for a node that does nothing at run time.
  int threads = 1;
  bool expensive = false;
  double cost_us = 0;
};

struct Schedule {
  IdVector<TaskId, Task> tasks;  ///< Each after its predecessors and its sender.
  IdVector<NodeId, NodeSchedule> nodes;
};

using DeviceBytes = IdVector<DeviceId, int64_t>;

/// Offsets count from where the graph's part of each device's arena starts.
struct MemoryPlan {
  IdVector<ValueId, int64_t> offsets;            ///< For values that own bytes in an arena; -1 for the rest.
  std::map<NodeId, DeviceBytes> region_offsets;  ///< Where the regions of each loop and branch start.
  DeviceBytes bytes;
  IdVector<DeviceId, std::vector<ValueId>> alive_at_peak;  ///< Largest first.
};

/// The main graph or a region, planned.
struct Segment {
  Schedule schedule;
  MemoryPlan memory;
};

struct ScheduleOptions {
  int intra_op = 1;  ///< The most threads that a kernel may be compiled for.
  int streams = 1;
};

struct Plan {
  Program program;
  DeviceSpecs devices;
  Segment main;
  IdVector<RegionId, Segment> regions;

  // The main graph's if `region` is none.
  const Graph& graph(RegionId region) const { return region ? program.regions[region] : program.graph; }
  const Segment& segment(RegionId region) const { return region ? regions[region] : main; }

  /// None, for the main graph, and then each region's id.
  std::vector<RegionId> segment_ids() const;
};

/// Groups the nodes into tasks, and places the values in the arenas. The program must have been through
/// all the passes. It may be called again, with better costs.
void schedule_and_allocate(Plan& plan, const ScheduleOptions& options, const CostTable& costs,
                           DecisionLog& log);

}  // namespace graphrun
