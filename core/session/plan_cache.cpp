#include "core/session/plan_cache.h"

#include <algorithm>

#include "core/base/hash.h"

namespace graphrun {

/// The hash is a sum, since the sets have no order.
uint64_t hash_of(const Progress& progress) {
  uint64_t hash = 0;
  for (const OriginId id : progress.finished) hash += hash_mix(1, id.index());
  for (const OriginId id : progress.entered) hash += hash_mix(2, id.index());
  return hash;
}

bool PlanCache::Entry::fits(const HostValues& values) const {
  const Stage& stage = ready->stage;
  const auto has_form = [&](const std::pair<Use, Form>& entry) {
    return values.has(entry.first) && entry.second.admits(values.form(entry.first));
  };
  const auto has_type = [&](Use use, const Type& type) {
    return values.has(use) && values.has_type(use, type);
  };
  const auto folded_value = [&](int index) { return values.tensor(stage.parameters[index]); };
  return std::ranges::all_of(stage.forms, has_form) &&
         std::ranges::equal(stage.parameters, parameter_types, has_type) &&
         std::ranges::equal(folded, stage.folded, identical, {}, folded_value);
}

StagePointer PlanCache::find(const StagePoint& point, const HostValues& values) {
  const std::scoped_lock lock(mutex_);
  std::list<Entry>& entries = entries_[{point.region, point.number}];
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) {
    return entry.starts_at == point.progress_hash && entry.fits(values);
  });
  if (found == entries.end()) return nullptr;
  entries.splice(entries.begin(), entries, found);
  return found->ready;
}

void PlanCache::add(const StagePoint& point, const HostValues& values, StagePointer ready) {
  Entry entry{std::move(ready), point.progress_hash};
  const Stage& stage = entry.ready->stage;
  for (const Use use : stage.parameters) entry.parameter_types.push_back(values.type(use));
  // An input's bytes are the caller's again once its request has ended.
  for (const int index : stage.folded) entry.folded.push_back(values.tensor(stage.parameters[index]).clone());
  const std::scoped_lock lock(mutex_);
  std::list<Entry>& entries = entries_[{point.region, point.number}];
  entries.push_front(std::move(entry));
  if (entries.size() <= most_plans) return;
  entries.back().ready->evicted = true;
  entries.pop_back();
}

}  // namespace graphrun
