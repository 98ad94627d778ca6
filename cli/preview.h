// A preview is a plan that is shown but not run. It assumes that the named devices exist, and that it fits.
#pragma once

#include <memory>

#include "cli/options.h"
#include "core/session/traffic.h"
#include "core/workload/workload.h"

namespace graphrun::cli {

struct Preview {
  DecisionLog log;
  std::unique_ptr<Workload> workload;
  Machine machine;
  Plan plan;
  Traffic traffic;  ///< Each region is counted once.
};

/// Fills in the rest of a preview whose workload is loaded.
void plan_preview(const PreviewFlags& options, Preview& preview);

/// The decisions are kept if the plan is to be `explained`, or if --log asks for some.
Preview make_preview(const PreviewFlags& options, bool explained);

}  // namespace graphrun::cli
