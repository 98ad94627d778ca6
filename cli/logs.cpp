#include "cli/logs.h"

#include <algorithm>

#include "cli/console.h"
#include "core/base/text.h"

namespace graphrun::cli {

void WarningFeed::flush() {
  while (logged_ < log_.warnings().size()) log_warning(log_.warnings()[logged_++].detail);
}

void log_warnings(const DecisionLog& log) { WarningFeed(log).flush(); }

Json warnings_json(const DecisionLog& log) {
  Json list = Json::array();
  for (const Warning& warning : log.warnings())
    list.push_back({{"code", warning.code}, {"detail", warning.detail}});
  return list;
}

void log_decisions(const GraphFlags& options, const DecisionLog& log, const Program& program) {
  const auto logged = [&](std::string_view pass) {
    return std::ranges::count(options.logged_passes, pass) > 0;
  };
  for (const Decision& decision : log.decisions()) {
    if (!logged(decision.pass) && !logged("all")) continue;
    log_note(fmt::format("{}: {}: {} ({}): {}", decision.pass, printable(program.origins[decision.node].name),
                         decision.action, decision.reason, decision.detail));
  }
}

}  // namespace graphrun::cli
