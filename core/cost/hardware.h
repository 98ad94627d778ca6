// What lies between the devices and around them: links, shared memory, and the cost of rousing a thread.
#pragma once

#include <map>
#include <utility>

#include "core/device/spec.h"

namespace graphrun {

struct Link {
  double latency_us = 0;
  double bytes_per_us = 0;

  double time_us(double bytes) const { return latency_us + bytes / bytes_per_us; }
};

/// The defaults are nominal. Each task is a host with cores and memory of its own, and the hosts are alike.
struct Hardware {
  double memory_bytes_per_us = 0;  ///< For all of a host's cores together; 0 if it is not known.
  double handoff_us = 0.5;         ///< Until a thread that is spinning starts on what it is offered.
  double wake_us = 30;             ///< Until one that is asleep does.
  Link network{25, 1'250};         ///< Between two hosts. A host sends at this rate in all, and so receives.
  std::map<std::pair<DeviceName, DeviceName>, Link> links;  ///< From, to. Those inside task 0 hold in each.

  /// The entry of `links`; else the network. Inside a host: else the first entry for devices of the same
  /// kinds, or else what their rates say.
  Link link(const DeviceSpec& from, const DeviceSpec& to) const;
};

/// By halving, among `members`, of a value of `bytes`. An all-gather takes as long, and an AllReduce is both.
double reduce_scatter_us(const Link& link, int members, double bytes);

}  // namespace graphrun
