#include "devices/cuda/stopwatch.h"

#include <utility>

namespace graphrun::cuda {

Owned<CUevent> Stopwatch::record(CUstream stream) {
  if (spare_.empty()) spare_.push_back(context_.make_event(true));
  Owned<CUevent> event = std::move(spare_.back());
  spare_.pop_back();
  context_.check(context_.driver().cuEventRecord(event.get(), stream), "read its clock");
  return event;
}

/// The driver gives times as float milliseconds, and the clocks drift, so an anchor must be recent.
void Stopwatch::set_anchor() {
  constexpr std::chrono::seconds lifetime{1};
  if (open_ > 0 || (anchor_ && Clock::now() - anchor_time_ < lifetime)) return;
  if (!anchor_stream_) anchor_stream_ = context_.make_stream();
  if (anchor_) spare_.push_back(std::move(anchor_));
  const Clock::time_point before = Clock::now();
  anchor_ = record(anchor_stream_.get());
  context_.check(context_.driver().cuStreamSynchronize(anchor_stream_.get()), "read its clock");
  anchor_time_ = before + (Clock::now() - before) / 2;
}

void Stopwatch::start(CUstream stream, Interval* interval) {
  if (interval == nullptr) return;
  set_anchor();
  started_[interval] = record(stream);
  ++open_;
}

void Stopwatch::stop(CUstream stream, Interval* interval) {
  if (interval == nullptr) return;
  laps_[stream].push_back({interval, std::move(started_.extract(interval).mapped()), record(stream)});
}

Clock::duration Stopwatch::between(CUevent earlier, CUevent later) const {
  float milliseconds = 0;
  context_.check(context_.driver().cuEventElapsedTime(&milliseconds, earlier, later), "read its clock");
  return from_microseconds(milliseconds * 1e3);
}

void Stopwatch::collect() {
  for (auto& [stream, laps] : laps_) {
    for (; !laps.empty(); laps.pop_front(), --open_) {
      Lap& lap = laps.front();
      const CUresult state = context_.driver().cuEventQuery(lap.stop.get());
      if (state == CUDA_ERROR_NOT_READY) break;
      context_.check(state, "finish its work");
      lap.interval->start = anchor_time_ + between(anchor_.get(), lap.start.get());
      lap.interval->end = lap.interval->start + between(lap.start.get(), lap.stop.get());
      spare_.push_back(std::move(lap.start));
      spare_.push_back(std::move(lap.stop));
    }
  }
}

}  // namespace graphrun::cuda
