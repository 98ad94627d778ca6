#include "cli/diff_timings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/logs.h"
#include "cli/plan_report.h"
#include "core/base/text.h"

namespace graphrun::cli {
namespace {

struct ProfileRow {
  Strings nodes;  ///< The one that it is named after comes first.
  std::string op;
  double step_us = 0;
};

struct Result {
  double p50_us = 0;
  std::vector<double> samples_us;
  int64_t steps = 0;
  double max_us = 0;
  std::map<std::string, std::string> shapes;
  std::vector<std::pair<std::string, std::string>> settings;
  std::optional<std::vector<ProfileRow>> profile;
  bool simulated = false;

  TimedRun run() const { return {p50_us, samples_us, (max_us - p50_us) / static_cast<double>(steps)}; }
};

struct NodeChange : PartTimes {
  Strings nodes;
  std::string op;

  double change_us() const { return after_us - before_us; }
};

std::vector<ProfileRow> profile_in(const Json& json, double steps) {
  std::vector<ProfileRow> rows;
  for (const bool copies : {false, true}) {
    for (const Json& entry : json.value(copies ? "copies" : "nodes", Json::array())) {
      const int replica = entry.value("replica", -1);
      const std::string name = entry.at("name");
      ProfileRow row{
          {display_name(copies ? fmt::format("{} to {}", name, entry.value("device", "")) : name, replica)},
          entry.at("op"),
          entry.at("total_us").get<double>() / steps};
      for (const std::string& node : copies ? Strings() : entry.value("nodes", Strings())) {
        if (node != name) row.nodes.push_back(display_name(node, replica));
      }
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

Result parse_result(const Json& json) {
  if (const double version = json.value("graphrun_result", 1.0); version != result_format_version)
    refuse("it is in result format {}, and this graphrun reads format {}", version, result_format_version);
  Result result{json.at("latency_us").at("p50"), json.at("samples_us")};
  const auto is_time = [](double time) { return time > 0 && time < 1e18; };
  const double steps = json.at("steps");
  if (!is_time(result.p50_us) || !is_time(steps) || !std::ranges::all_of(result.samples_us, is_time))
    refuse("its times and its count of steps must be positive numbers");
  result.steps = static_cast<int64_t>(std::ceil(steps));
  result.max_us = json.at("latency_us").value("max", result.p50_us);
  for (const Json& input : json.at("inputs"))
    result.shapes[input.at("name")] = to_string(input.at("shape").get<Shape>());
  Strings devices;
  for (const Json& device : json.at("devices")) {
    devices.push_back(fmt::format("{} ({})", device.value("name", ""), device.value("model", "")));
    result.simulated |= device.value("simulated", false);
  }
  result.settings = {{"graph", json.value("graph", "")}, {"devices", list_of(devices)}};
  for (const char* key : {"threads", "inter_op", "intra_op", "streams"})
    result.settings.emplace_back(key, fmt::to_string(json.value(key, 0.0)));
  if (json.contains("nodes")) result.profile = profile_in(json, steps);
  for (const ProfileRow& row : result.profile.value_or(std::vector<ProfileRow>())) {
    if (row.step_us != 0 && !is_time(row.step_us))
      refuse("the time of {} must be a positive number", quote(row.nodes[0]));
  }
  return result;
}

Result read_result(const std::string& path, const Json& json) {
  try {
    return within(printable(path), [&] { return parse_result(json); });
  } catch (const Json::exception&) {
    refuse(
        "{}: it is not a whole result of `graphrun bench --json`: a key is missing, or holds a NaN or a "
        "value of another kind",
        printable(path));
  }
}

void require_same_shapes(const Options& options, const Result& before, const Result& after) {
  for (const Result* side : {&before, &after}) {
    for (const auto& entry : side->shapes) {
      const auto shape = [&](const Result& result) {
        return result.shapes.contains(entry.first) ? result.shapes.at(entry.first) : "absent";
      };
      if (shape(before) == shape(after)) continue;
      refuse("the input {} is {} in {} and {} in {}; times for different shapes cannot be compared",
             quote(entry.first), shape(before), printable(options.graph), shape(after),
             printable(options.other));
    }
  }
}

/// Kernels that share a node count as one, so that the two runs may be fused differently.
std::vector<NodeChange> match_nodes(const std::vector<ProfileRow>& before,
                                    const std::vector<ProfileRow>& after) {
  std::vector<ProfileRow> rows = after;
  rows.insert(rows.end(), before.begin(), before.end());
  std::vector<size_t> parent(rows.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t row) {
    while (parent[row] != row) row = parent[row] = parent[parent[row]];
    return row;
  };
  std::map<std::string_view, size_t> first_row;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const std::string& node : rows[row].nodes) {
      const size_t own = root(row);
      const size_t other = root(first_row.try_emplace(node, row).first->second);
      parent[std::max(own, other)] = std::min(own, other);
    }
  }
  std::vector<NodeChange> changes(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    NodeChange& change = changes[root(row)];
    if (change.nodes.empty()) change.op = rows[row].op;
    (row < after.size() ? change.after_us : change.before_us) += rows[row].step_us;
    for (const std::string& node : rows[row].nodes) {
      if (first_row.at(node) == row) change.nodes.push_back(node);
    }
  }
  std::erase_if(changes, [](const NodeChange& change) { return change.nodes.empty(); });
  return changes;
}

/// The fewest nodes that account for nine tenths of what was lost, or gained, up to a screenful. Also the
/// whole of that.
std::pair<std::vector<NodeChange>, double> account_for(const Change& whole,
                                                       const std::vector<NodeChange>& all) {
  constexpr size_t most_nodes = 10;
  if (whole.step.low <= 0 && whole.step.high >= 0) return {};
  const double direction = whole.step.value > 0 ? 1 : -1;
  std::vector<NodeChange> changes = whole.standouts.empty() ? all : std::vector<NodeChange>();
  for (const size_t index : whole.standouts) changes.push_back(all[index]);
  std::erase_if(changes, [&](const NodeChange& change) { return direction * change.change_us() <= 0; });
  std::ranges::stable_sort(changes, std::greater(),
                           [](const NodeChange& change) { return std::abs(change.change_us()); });
  const double total = std::transform_reduce(changes.begin(), changes.end(), 0.0, std::plus(),
                                             std::mem_fn(&NodeChange::change_us));
  size_t count = 0;
  for (double sum = 0; count < std::min(changes.size(), most_nodes) && sum / total < 0.9; ++count)
    sum += changes[count].change_us();
  changes.resize(count);
  return {changes, total};
}

std::string_view verdict_of(const Estimate& change) {
  if (change.low > 0) return "slower";
  return change.high < 0 ? "faster" : "within-noise";
}

std::string describe_change(const Estimate& change) {
  const std::string amount = fmt::format("{:+.1f}%", 100 * change.value);
  if (!std::isfinite(change.high)) return amount + "; one step cannot tell that from noise";
  const std::string_view verdict = verdict_of(change);
  return fmt::format("{} ({:+.1f}% to {:+.1f}%): {}", amount, 100 * change.low, 100 * change.high,
                     verdict == "within-noise" ? "within noise" : verdict);
}

void print_nodes(const std::vector<NodeChange>& changes, double total_us) {
  Table table("rrrrll");
  table.add({"before", "after", "change", "share", "op", "node"});
  for (const NodeChange& change : changes) {
    const Strings others(change.nodes.begin() + 1, change.nodes.end());
    const auto time = [](double time_us) { return time_us > 0 ? format_duration(time_us) : "-"; };
    table.add({time(change.before_us), time(change.after_us),
               (change.change_us() > 0 ? "+" : "-") + format_duration(std::abs(change.change_us())),
               fmt::format("{:.0f}%", 100 * change.change_us() / total_us), change.op,
               change.nodes[0] + (others.empty() ? "" : " + " + list_of(others, 3))});
  }
  print_line("\nthe nodes that account for it, by their mean time in a step");
  table.print();
}

DecisionLog cautions(const Options& options, const Result& before, const Result& after,
                     const Estimate& change) {
  DecisionLog log(false);
  if (before.profile.has_value() != after.profile.has_value())
    log.warn("profiled-once",
             "only one of the two was timed with --profile, which slows a step of small nodes");
  if (before.simulated || after.simulated)
    log.warn("simulated", "the GPUs are simulated, and their times are not a real GPU's");
  // A gate that cannot close must not look like one that passed.
  constexpr double large_slowdown = 0.25;
  const double reach = (1 + change.high) / (1 + change.value) - 1;
  if (options.threshold && change.low <= *options.threshold && reach > large_slowdown) {
    log.warn("too-noisy",
             "these runs are so short or so noisy that the step could be 25% slower than --threshold allows, "
             "and pass; time more steps, on a quieter machine");
  }
  return log;
}

}  // namespace

int diff_timings(const Options& options, const Json& before_json, const Json& after_json) {
  const Result before = read_result(options.graph, before_json);
  const Result after = read_result(options.other, after_json);
  require_same_shapes(options, before, after);
  const std::vector<NodeChange> matched = before.profile && after.profile
                                              ? match_nodes(*before.profile, *after.profile)
                                              : std::vector<NodeChange>();
  const Change whole =
      change_between(before.run(), after.run(), std::vector<PartTimes>(matched.begin(), matched.end()));
  const Estimate& change = whole.step;
  const bool changed = change.low > 0 || change.high < 0;
  const bool passed = !options.threshold || !(change.low > *options.threshold);
  const auto [nodes, total_us] = account_for(whole, matched);

  Json json = {{"changed", changed},       {"verdict", verdict_of(change)},   {"before_us", before.p50_us},
               {"after_us", after.p50_us}, {"change", estimate_json(change)}, {"settings", Json::array()},
               {"nodes", Json::array()}};
  if (options.threshold) json.update({{"threshold", *options.threshold}, {"passed", passed}});
  Table table("ll");
  for (const auto& [path, result] : {std::tie(options.graph, before), std::tie(options.other, after)}) {
    table.add({&result == &before ? "before" : "after",
               fmt::format("p50 {} over {}, in {}", format_duration(result.p50_us),
                           count_of(result.steps, "step"), path)});
  }
  table.add({"change", describe_change(change)});
  for (size_t k = 0; k < before.settings.size(); ++k) {
    const auto& [name, was] = before.settings[k];
    const std::string& now = after.settings[k].second;
    if (was == now) continue;
    json["settings"].push_back({{"name", name}, {"before", was}, {"after", now}});
    table.add({name, fmt::format("{} -> {}", was, now)});
  }
  for (const NodeChange& node : nodes) {
    json["nodes"].push_back({{"name", node.nodes[0]},
                             {"op", node.op},
                             {"nodes", node.nodes},
                             {"before_us", node.before_us},
                             {"after_us", node.after_us},
                             {"share", node.change_us() / total_us}});
  }
  const DecisionLog log = cautions(options, before, after, change);
  log_warnings(log);
  json["warnings"] = warnings_json(log);

  if (options.json) {
    print_json(json);
  } else {
    if (changed && !(before.profile && after.profile))
      table.add({"nodes", "time both with --profile to see which account for it"});
    if (options.threshold)
      table.add(
          {"threshold", fmt::format("{:g}%: {}", 100 * *options.threshold, passed ? "passed" : "failed")});
    table.print("");
    if (!nodes.empty()) print_nodes(nodes, total_us);
  }
  if (passed) return status::success;
  flush_output();
  log_error(fmt::format("{} is slower than {} by at least {:.1f}%, and --threshold is {:g}%",
                        printable(options.other), printable(options.graph), 100 * change.low,
                        100 * *options.threshold));
  return status::check_failed;
}

}  // namespace graphrun::cli
