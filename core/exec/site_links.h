// Linking tells a recorder what each site of a plan waits for and which bytes it fills, so that the critical
// path and the use of memory can be worked out from the recording alone.
#pragma once

#include <map>

#include "core/plan/plan.h"
#include "core/trace/recorder.h"

namespace graphrun {

struct SegmentSites {
  SiteId entry;
  IdVector<NodeId, SiteId> nodes;   ///< A node that does not run has no site.
  std::map<NodeId, SiteId> copies;  ///< The key is the copy's Recv.
};

void link_sites(const Plan& plan, const std::map<RegionId, SegmentSites>& sites, Recorder& recorder);

}  // namespace graphrun
