// Writes what a DecisionLog holds to stderr and to JSON.
#pragma once

#include "cli/json.h"
#include "cli/options.h"

namespace graphrun::cli {

/// Logs each warning once. The destructor logs the remaining ones, so that they come before the error that
/// unwinds the stack, which they may explain.
class WarningFeed {
 public:
  explicit WarningFeed(const DecisionLog& log) : log_(log) {}
  WarningFeed(const WarningFeed&) = delete;
  WarningFeed& operator=(const WarningFeed&) = delete;
  ~WarningFeed() { flush(); }

  void flush();

 private:
  const DecisionLog& log_;
  size_t logged_ = 0;
};

void log_warnings(const DecisionLog& log);

/// Returns the warnings as [{code, detail}].
Json warnings_json(const DecisionLog& log);

/// Logs the decisions of the passes that --log names.
void log_decisions(const GraphFlags& options, const DecisionLog& log, const Program& program);

}  // namespace graphrun::cli
