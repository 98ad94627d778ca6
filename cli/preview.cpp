#include "cli/preview.h"

#include "cli/logs.h"
#include "cli/machine.h"
#include "cli/workload.h"
#include "core/base/read_files.h"
#include "core/planner/memory_limit.h"
#include "core/planner/pipeline.h"

namespace graphrun::cli {

void plan_preview(const PreviewFlags& options, Preview& preview) {
  WarningFeed warnings(preview.log);
  preview.machine = assumed_machine(options, *preview.workload, preview.log);
  LoweredStage lowered = preview.workload->lower_first();
  if (!lowered.stage.last) {
    preview.log.warn("planned-in-stages",
                     "some shapes depend on what a run computes, so this shows only the part before them");
  }
  preview.plan = within(preview.workload->model.file, [&] {
    return make_plan(std::move(lowered.program), lowered.stage.last, preview.machine, options.plan,
                     {.measured = preview.machine.measured}, preview.log);
  });
  if (const std::optional<std::string> objection =
          memory_objection(preview.plan, preview.machine, options.plan)) {
    preview.log.warn("memory-limit", "`run` would refuse this: " + *objection);
  }
  preview.traffic.add(preview.plan, [](RegionId) { return 1; });
  require_unchanged_files();
  warnings.flush();
  log_decisions(options, preview.log, preview.plan.program);
}

Preview make_preview(const PreviewFlags& options, bool explained) {
  Preview preview{DecisionLog(explained || !options.logged_passes.empty())};
  preview.workload = load_workload(options, preview.log);
  plan_preview(options, preview);
  return preview;
}

}  // namespace graphrun::cli
