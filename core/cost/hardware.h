// The hardware between and around the devices: links, shared memory, and the cost of waking a thread.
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

/// The defaults are nominal. Each rank (`task` in a DeviceName) is a separate host, and the hosts are alike.
struct Hardware {
  double memory_bytes_per_us = 0;  ///< All of a host's cores share this rate; 0 means unknown.
  double handoff_us = 0.5;         ///< A spinning thread takes this long to start on an offered task.
  double wake_us = 30;             ///< A sleeping thread takes this long to start on one.
  Link network{25, 1'250};         ///< This link joins hosts. Its rate caps a host's total in each direction.
  std::map<std::pair<DeviceName, DeviceName>, Link> links;  ///< Keys are (from, to); see link().

  /// Returns the entry of `links`, if any. Otherwise, between hosts, it returns the network; inside a host,
  /// rank 0's entry, or one for devices of the same kinds, or else a link made from the devices' rates.
  Link link(const DeviceSpec& from, const DeviceSpec& to) const;
};

/// Estimates recursive halving of `bytes` among `members`. An all-gather takes as long, an AllReduce twice.
double reduce_scatter_us(const Link& link, int members, double bytes);

}  // namespace graphrun
