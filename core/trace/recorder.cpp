#include "core/trace/recorder.h"

#include <algorithm>

namespace graphrun {

Recorder::Recorder(int workers, size_t most_records) : buffers_(workers), most_records_(most_records) {}

void Recorder::record(int worker, SiteId site, Row row, Interval time, int64_t detail) {
  Site& entry = sites_[site];
  const double duration = microseconds_between(time.start, time.end);
  entry.least_us = entry.calls == 0 ? duration : std::min(entry.least_us, duration);
  entry.total_us += duration;
  const int64_t call = entry.calls++;
  if (most_records_ == 0) return;
  Buffer& buffer = buffers_[worker];
  if (kept_.fetch_add(1, std::memory_order_relaxed) < most_records_) {
    buffer.records.push_back({site, row, time, step_, call, detail});
  } else {
    ++buffer.dropped;
  }
}

std::vector<Record> Recorder::records() const {
  std::vector<Record> all;
  for (const Buffer& buffer : buffers_) all.insert(all.end(), buffer.records.begin(), buffer.records.end());
  std::ranges::stable_sort(all, {}, [](const Record& record) { return record.time.start; });
  return all;
}

int64_t Recorder::dropped() const {
  int64_t total = 0;
  for (const Buffer& buffer : buffers_) total += buffer.dropped;
  return total;
}

}  // namespace graphrun
