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
  compute,  ///< The task runs kernels on a thread of the pool.
  enqueue,  ///< The task queues kernels on a stream. For the host it is done once they are queued.
  fence,    ///< The task ends when the stream has run the kernels of its one predecessor.
  send,
  recv,
  control,  ///< The task is a loop or a branch, and ends when its regions have.
};

/// Says where one node of a captured graph is queued.
struct CaptureSlot {
  int stream = 0;
  std::vector<int> after;  ///< The node waits for the task's nodes at these positions, on other streams.
};

struct Task {
  TaskKind kind = TaskKind::compute;
  DeviceId device;
  int stream = 0;
  std::vector<NodeId> nodes;         ///< The nodes run in this order.
  std::vector<CaptureSlot> slots;    ///< Each node has one if the device is to capture and replay the task.
  std::vector<TaskId> predecessors;  ///< They are sorted.
  TaskId sender;                     ///< A Recv's Send is not a predecessor: either may arrive first.
  bool offered = false;              ///< The task is worth handing to another thread.
  double cost_us = 0;
  double priority = 0;  ///< This is the cost of the longest path from the task's start to the end.
};

struct NodeSchedule {
  TaskId task;  ///< It is null for a node that does nothing at run time.
  int threads = 1;
  bool expensive = false;
  double cost_us = 0;
};

struct Schedule {
  IdVector<TaskId, Task> tasks;  ///< Each task comes after its predecessors and its sender.
  IdVector<NodeId, NodeSchedule> nodes;
};

using DeviceBytes = IdVector<DeviceId, int64_t>;

/// Offsets count from where the graph's part of each device's arena starts.
struct MemoryPlan {
  IdVector<ValueId, int64_t> offsets;            ///< A value that owns no bytes in an arena has -1.
  std::map<NodeId, DeviceBytes> region_offsets;  ///< The regions of each loop and branch start here.
  DeviceBytes bytes;
  IdVector<DeviceId, std::vector<ValueId>> alive_at_peak;  ///< The largest values come first.
};

/// The schedule and the memory plan of the main graph or of one region.
struct Segment {
  Schedule schedule;
  MemoryPlan memory;
};

struct ScheduleOptions {
  int intra_op = 1;  ///< A kernel is compiled for at most this many threads.
  int streams = 1;
};

struct Plan {
  Program program;
  DeviceSpecs devices;
  Segment main;
  IdVector<RegionId, Segment> regions;

  // A null `region` means the main graph.
  const Graph& graph(RegionId region) const { return region ? program.regions[region] : program.graph; }
  const Segment& segment(RegionId region) const { return region ? regions[region] : main; }

  /// Returns a null id, for the main graph, and then each region's id.
  std::vector<RegionId> segment_ids() const;
};

/// Groups the nodes into tasks, and places the values in the arenas. The program must have been through
/// all the passes. It may be called again, with better costs.
void schedule_and_allocate(Plan& plan, const ScheduleOptions& options, const CostTable& costs,
                           DecisionLog& log);

}  // namespace graphrun
