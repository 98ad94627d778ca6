#include "core/base/decision.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/base/text.h"

namespace graphrun {

std::string format_as(Quoted quoted) { return quote(quoted.text); }

void DecisionLog::warn(std::string_view code, std::string detail) {
  Warning warning{code, std::move(detail)};
  if (std::ranges::find(warnings_, warning) == warnings_.end()) warnings_.push_back(std::move(warning));
}

void DecisionLog::add(OriginId node, std::string_view action, std::string_view reason,
                      fmt::string_view detail, fmt::format_args args) {
  Decision decision{pass_, node, action, reason, fmt::vformat(detail, args)};
  // A user's node is often several primitives in a row, which all meet the same fate.
  const bool repeated = !decisions_.empty() && decisions_.back().node == node &&
                        decisions_.back().pass == pass_ && decisions_.back().detail == decision.detail;
  if (!repeated) decisions_.push_back(std::move(decision));
}

}  // namespace graphrun
