// Collects what ran, where and when. Each worker has a buffer of its own, so recording takes no lock.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/cost/cost.h"
#include "core/device/device.h"

namespace graphrun {

using SiteId = Id<struct SiteTag>;

/// A kernel, or another part of a plan that takes time.
struct Site {
  enum class Kind : uint8_t { kernel, send, recv, copy, branch, loop };

  Kind kind = Kind::kernel;
  std::string name;
  std::string op;
  DeviceId device;
  int replica = -1;
  std::vector<std::string> nodes;  ///< All the user's nodes inside it.
  std::string kernel;
  bool runs_inline = true;
  NodeKey key;
  double flops = 0;
  int64_t bytes = 0;                         ///< Of a transfer.
  SiteId sender;                             ///< For a Recv.
  std::array<std::string_view, 2> outcomes;  ///< For a branch: what it means to take `else`, and `then`.

  int64_t calls = 0;
  double total_us = 0;
  double least_us = 0;
};

/// A row of a device's timeline.
struct Row {
  enum class Kind : uint8_t { worker, stream, copies_in, copies_out, collectives, control };

  Kind kind = Kind::worker;
  int index = 0;

  auto operator<=>(const Row&) const = default;
};

struct Record {
  SiteId site;
  Row row;
  Interval time;
  int64_t step = 0;
  int64_t call = 0;    ///< How many times the site had run before.
  int64_t detail = 0;  ///< A loop's trips; 1 if a branch took `then`.
};

class Recorder {
 public:
  /// It keeps the first `most_records`, and totals for all.
  Recorder(int workers, size_t most_records);

  // Between steps.
  SiteId add_site(Site site) { return sites_.add(std::move(site)); }
  void start_step(int64_t step) { step_ = step; }
  const IdVector<SiteId, Site>& sites() const { return sites_; }
  std::vector<Record> records() const;  ///< By start time.
  int64_t dropped() const;

  /// From the thread `worker`. No two threads record one site at once.
  void record(int worker, SiteId site, Row row, Interval time, int64_t detail = 0);

 private:
  struct alignas(64) Buffer {
    std::vector<Record> records;
    int64_t dropped = 0;
  };

  IdVector<SiteId, Site> sites_;
  std::vector<Buffer> buffers_;
  size_t most_records_;
  std::atomic<size_t> kept_ = 0;
  int64_t step_ = 0;
};

}  // namespace graphrun
