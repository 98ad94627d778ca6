// Collects what ran, where and when. Each worker has a buffer of its own, so none waits for another.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/cost/cost.h"
#include "core/device/device.h"

namespace graphrun {

using SiteId = Id<struct SiteTag>;

/// Bytes of an arena that a site fills.
struct SiteResult {
  DeviceId device;
  int64_t offset = 0;  ///< Within its segment's part of the arena.
  int64_t bytes = 0;
  std::vector<SiteId> readers;
  bool held = false;  ///< It is a result of the graph, so it outlives its readers.
};

/// A kernel, or another part of a plan that takes time.
struct Site {
  enum class Kind : uint8_t {
    kernel,
    send,
    recv,
    copy,
    branch,
    loop,
    // The rest are marks, which account for the time between the others.
    entry,   ///< The moment at which the main graph or a region starts.
    launch,  ///< A worker queues kernels on a stream.
    help,    ///< A worker takes part in another's kernel.
  };

  bool is_mark() const { return kind >= Kind::entry; }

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
  double touched_bytes = 0;                  ///< Read and written by one call.
  bool splits = false;                       ///< More threads might shorten it.
  int64_t bytes = 0;                         ///< Of a transfer.
  SiteId sender;                             ///< For a Recv.
  std::array<std::string_view, 2> outcomes;  ///< For a branch: what it means to take `else`, and `then`.
  std::vector<SiteId> after;                 ///< It needs the latest run of each of these.
  bool after_all = false;                    ///< It needs all that came before it in the step.
  std::vector<SiteResult> results;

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
  int64_t call = 0;  ///< How many times the site had run before.
  /// A loop's trips; 1 if a branch took `then`; 1 if a kernel failed; the worker that was helped.
  int64_t detail = 0;
};

/// All that was recorded. The profile, the trace and the report's times are made from this alone.
struct Recording {
  IdVector<SiteId, Site> sites;  ///< Their totals cover the dropped records too.
  std::vector<Record> records;   ///< By start time.
  std::vector<Interval> steps;   ///< The first steps, up to the last that lost no record.
  bool partial = false;          ///< Even the first lost some, and `steps` holds only its beginning.
  int64_t step_count = 0;        ///< All that ended.
  int64_t dropped = 0;           ///< Not counting marks.
  int workers = 1;
};

/// This maps a hash of what a run of sites stands for to the first of those sites.
using KnownSites = std::unordered_map<uint64_t, SiteId>;

/// A recorder serves one request at a time.
class Recorder {
 public:
  /// It keeps the first `most_records`, and totals for all.
  Recorder(int workers, size_t most_records);

  // While nothing runs.
  SiteId add_site(Site site);
  void link(SiteId site, std::vector<SiteId> after, std::vector<SiteResult> results = {});
  void start_step(int64_t step) { step_ = step; }
  void end_step(Interval time);
  const IdVector<SiteId, Site>& sites() const { return sites_; }

  /// Those who add sites note them here, so that a plan that is made again adds none. Whoever keeps the
  /// pointer can also tell this recorder from a later one at the same address.
  const std::shared_ptr<KnownSites>& known_sites() { return known_sites_; }

  /// Any thread may ask, during a step too.
  Recording recording() const;

  /// From the thread `worker`. No two threads record one site at once.
  void record(int worker, SiteId site, Row row, Interval time, int64_t detail = 0);
  void record_help(int worker, int helped, Interval time);

 private:
  struct alignas(64) Buffer {
    mutable std::mutex mutex;  ///< Only recording() contends for it. The first also guards sites and steps.
    std::deque<Record> records;
    size_t marks = 0;
    int64_t dropped = 0;
    SiteId help;
  };

  IdVector<SiteId, Site> sites_;
  std::shared_ptr<KnownSites> known_sites_ = std::make_shared<KnownSites>();
  std::vector<Buffer> buffers_;
  size_t most_records_;
  std::vector<Interval> steps_;
  bool partial_ = false;
  int64_t step_ = 0;
  int64_t step_count_ = 0;
  std::atomic<bool> full_ = false;
  alignas(64) std::atomic<size_t> kept_ = 0;
};

}  // namespace graphrun
