// Sites are the parts of a plan, as a profile or a trace shows them.
#pragma once

#include "core/exec/loaded_plan.h"
#include "core/trace/recorder.h"

namespace graphrun {

/// Describes a node that has a task.
Site site_of(const Plan& plan, const LoadedPlan& loaded, RegionId region, NodeId id);

/// Describes the copy of a transfer, given its Recv's site. The copy belongs to the device that makes it.
Site copy_site_of(const Plan& plan, const Site& recv, TransferId transfer);

/// Plans have the same hash if their sites do the same, wait for the same and fill the same bytes.
uint64_t hash_of_sites(const Plan& plan);

/// Returns the device that copies a transfer: the source if it is asynchronous, else the destination.
DeviceId copier_of(const Plan& plan, TransferId transfer);

}  // namespace graphrun
