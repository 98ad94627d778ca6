// The decision log records what the planner chose, and why. A pass notes each choice where it makes it.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "core/base/id.h"

namespace graphrun {

struct Decision {
  std::string_view pass;
  OriginId node;
  std::string_view action;
  std::string_view reason;  ///< The reason is a short, fixed code.
  std::string detail;       ///< The detail is a sentence for people to read.
};

/// A warning is shown to the user without being asked for.
struct Warning {
  std::string_view code;
  std::string detail;

  bool operator==(const Warning&) const = default;
};

/// A Quoted puts off quote(text) until the note is formatted, which most notes never are.
struct Quoted {
  std::string_view text;
};

std::string format_as(Quoted quoted);

class DecisionLog {
 public:
  /// A log that is not `enabled` keeps only warnings.
  explicit DecisionLog(bool enabled = true) : enabled_(enabled) {}

  bool enabled() const { return enabled_; }

  /// Names the pass that the notes from now on belong to.
  void start_pass(std::string_view pass) { pass_ = pass; }

  /// `action` and `reason` must be literals.
  template <typename... Args>
  void note(OriginId node, std::string_view action, std::string_view reason,
            fmt::format_string<Args...> detail, Args&&... args) {
    if (enabled_) add(node, action, reason, detail.get(), fmt::make_format_args(args...));
  }

  /// A warning that is given twice is kept once.
  void warn(std::string_view code, std::string detail);

  const std::vector<Decision>& decisions() const { return decisions_; }
  const std::vector<Warning>& warnings() const { return warnings_; }

 private:
  void add(OriginId node, std::string_view action, std::string_view reason, fmt::string_view detail,
           fmt::format_args args);

  bool enabled_;
  std::string_view pass_;
  std::vector<Decision> decisions_;
  std::vector<Warning> warnings_;
};

}  // namespace graphrun
