// All the ranks have one plan, so after the sites of their own workers they have the same sites in the same
// order. Each knows the times and the kernels of those on its own devices.
#include "core/ranks/merged_recording.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/ranks/packet.h"

namespace graphrun {
namespace {

template <typename T>
void send_value(Ranks& ranks, int to, const T& value) {
  ranks.send(to, std::as_bytes(std::span(&value, 1)));
}

template <typename T>
T receive_value(Ranks& ranks, int from) {
  T value{};
  ranks.receive(from, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void totals(auto& archive, auto& site) { archive(site.kernel, site.calls, site.total_us, site.least_us); }

void send_recording(Ranks& ranks, const Recording& own) {
  Packer packed;
  packed(own.workers, own.dropped, own.partial, own.steps.size(), own.sites.size(), own.records);
  for (const Site& site : own.sites) totals(packed, site);
  send_value(ranks, 0, packed.bytes().size());
  ranks.send(0, std::as_bytes(std::span(packed.bytes())));
}

Recording receive_recording(Ranks& ranks, int from) {
  std::string bytes(receive_value<size_t>(ranks, from), '\0');
  ranks.receive(from, std::as_writable_bytes(std::span(bytes)));
  Unpacker fields(bytes);
  Recording other;
  fields(other.workers, other.dropped, other.partial);
  other.steps.resize(fields.take<size_t>());
  other.sites.resize(fields.take<size_t>());
  fields(other.records);
  for (Site& site : other.sites) totals(fields, site);
  return other;
}

/// `first_workers` is how many rank 0 has.
void add(Recording& all, int first_workers, const Recording& other, int rank, const DeviceSpecs& devices) {
  IdVector<SiteId, SiteId> places;
  for (const Site& site : other.sites) {
    const auto shared = std::ssize(places) - other.workers;
    SiteId place =
        shared < 0 ? all.sites.add({.kind = Site::Kind::help, .device = find_device(devices, {.task = rank})})
                   : SiteId(shared + first_workers);
    Site& merged = all.sites[place];
    if (devices[merged.device].name.task == rank) {
      std::tie(merged.kernel, merged.calls, merged.total_us, merged.least_us) =
          std::tie(site.kernel, site.calls, site.total_us, site.least_us);
    } else {
      place = {};
    }
    places.push_back(place);
  }
  for (Record record : other.records) {
    record.site = places[record.site];
    if (!record.site) continue;
    if (record.row.kind == Row::Kind::worker) record.row.index += all.workers;
    if (all.sites[record.site].kind == Site::Kind::help) record.detail += all.workers;
    all.records.push_back(record);
  }
  all.workers += other.workers;
  all.dropped += other.dropped;
  all.partial |= other.partial;
  all.steps.resize(std::min(all.steps.size(), other.steps.size()));
}

/// A receive is posted long before its bytes are sent. The copy starts with the later of the two.
void trim_copies(Recording& all, const DeviceSpecs& devices) {
  std::map<std::pair<SiteId, int64_t>, Clock::time_point> sent;
  for (const Record& record : all.records) {
    if (all.sites[record.site].kind == Site::Kind::send) sent[{record.site, record.call}] = record.time.start;
  }
  for (Record& record : all.records) {
    Site& copy = all.sites[record.site];
    if (copy.kind != Site::Kind::copy) continue;
    const SiteId sender = all.sites[SiteId(record.site.index() - 1)].sender;
    const auto send = sent.find({sender, record.call});
    if (send == sent.end() || devices[all.sites[sender].device].name.task == devices[copy.device].name.task)
      continue;
    const Clock::time_point start = std::clamp(send->second, record.time.start, record.time.end);
    copy.total_us -= microseconds_between(std::exchange(record.time.start, start), start);
    copy.least_us = std::min(copy.least_us, microseconds_between(start, record.time.end));
  }
}

}  // namespace

ClockOffset measure_clock(Ranks& ranks) {
  constexpr int round_trips = 16;
  for (int other = 1; other < ranks.size() && ranks.is_first(); ++other) {
    for (int trip = 0; trip < round_trips; ++trip) {
      receive_value<bool>(ranks, other);
      send_value(ranks, other, Clock::now());
    }
  }
  if (ranks.is_first()) return {Clock::now()};
  // Rank 0 read its clock between our two readings, which bounds the offset from both sides.
  Clock::duration least = Clock::duration::min();
  Clock::duration most = Clock::duration::max();
  for (int trip = 0; trip < round_trips; ++trip) {
    const Clock::time_point asked = Clock::now();
    send_value(ranks, 0, true);
    const auto theirs = receive_value<Clock::time_point>(ranks, 0);
    least = std::max(least, theirs - Clock::now());
    most = std::min(most, theirs - asked);
  }
  // Ranks on one host have the very same clock.
  const bool same = least.count() <= 0 && most.count() >= 0;
  return {Clock::now(), same ? Clock::duration() : least + (most - least) / 2};
}

Clock::time_point aligned(Clock::time_point time, const ClockOffset& before, const ClockOffset& after) {
  const double part = microseconds_between(before.at, time) / microseconds_between(before.at, after.at);
  return time + before.offset +
         std::chrono::duration_cast<Clock::duration>((after.offset - before.offset) * part);
}

Recording merge_recordings(Ranks& ranks, Recording own, const DeviceSpecs& devices,
                           const ClockOffset& before) {
  if (ranks.size() == 1) return own;
  const ClockOffset after = measure_clock(ranks);
  if (!ranks.is_first()) {
    for (Record& record : own.records)
      record.time = {aligned(record.time.start, before, after), aligned(record.time.end, before, after)};
    send_recording(ranks, own);
    return {};
  }
  const int first_workers = own.workers;
  for (int rank = 1; rank < ranks.size(); ++rank)
    add(own, first_workers, receive_recording(ranks, rank), rank, devices);
  trim_copies(own, devices);
  std::ranges::stable_sort(own.records, {}, [](const Record& record) { return record.time.start; });
  return own;
}

}  // namespace graphrun
