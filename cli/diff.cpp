// `diff`, and its comparison of two results of `explain --json`. Their inputs may differ: that a plan stays
// the same from one batch size to another is one of the things to find out.
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/diff_timings.h"
#include "cli/plan_report.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/json_text.h"
#include "core/formats/problems.h"

namespace graphrun::cli {
namespace {

/// What each thing is like, by its name.
using Facts = std::map<std::string, std::string>;

struct Section {
  std::string_view name;
  Facts (*facts)(const Json&);
};

std::string text_of(const Json& entry, const char* key) { return entry.at(key).get<std::string>(); }
std::string name_in(const Json& entry) {
  return display_name(text_of(entry, "name"), entry.value("replica", -1));
}

std::string exact_bytes(const Json& entry, const char* key) {
  const auto bytes = entry.at(key).get<int64_t>();
  return bytes < 1024 ? format_bytes(bytes)
                      : fmt::format("{} ({} B)", format_bytes(bytes), format_count(bytes));
}

Facts inputs_of(const Json& result) {
  Facts facts;
  for (const Json& input : result.at("inputs"))
    facts[name_in(input)] = text_of(input, "dtype") + to_string(input.at("shape").get<Shape>());
  return facts;
}

Facts clusters_of(const Json& result) {
  Facts facts;
  for (const Json& cluster : result.at("clusters")) {
    facts[display_name(fmt::format("{{{}}}", fmt::join(cluster.at("nodes").get<Strings>(), ", ")),
                       cluster.value("replica", -1))] = "one kernel";
  }
  return facts;
}

Facts placement_of(const Json& result) {
  Facts facts;
  for (const Json& node : result.at("nodes")) {
    if (!node.at("device").is_null()) facts[name_in(node)] = text_of(node, "device");
  }
  return facts;
}

Facts transfers_of(const Json& result) {
  Facts facts;
  for (const Json& transfer : result.at("transfers")) {
    std::string& sizes =
        facts[fmt::format("{} from {} to {}", text_of(transfer, "tensor"), text_of(transfer, "from"),
                          transfer.value("reason", "") == "all-reduce" ? "all" : text_of(transfer, "to"))];
    sizes += (sizes.empty() ? "" : " and ") + exact_bytes(transfer, "bytes");
  }
  return facts;
}

Facts memory_of(const Json& result) {
  return {{"values", exact_bytes(result, "arena_bytes")}, {"weights", exact_bytes(result, "weight_bytes")}};
}

constexpr std::array sections = {Section{"inputs", inputs_of}, Section{"clusters", clusters_of},
                                 Section{"placement", placement_of}, Section{"transfers", transfers_of},
                                 Section{"memory", memory_of}};

Json read_result(const std::string& path) {
  const auto file = MappedFile::open(path);
  in_file(path, [&] { check_json(file->text()); });
  Json result = Json::parse(make_strict(file->text()).text, nullptr, false);
  if (result.contains("error")) refuse("{}: it is the result of a command that failed", printable(path));
  if (!result.contains("latency_us") && !result.contains("decisions"))
    refuse("{}: it is not a result of `graphrun bench --json` or `graphrun explain --json`", printable(path));
  return result;
}

std::vector<Facts> facts_in(const std::string& path, const Json& result) {
  try {
    std::vector<Facts> facts;
    for (const Section& section : sections) facts.push_back(section.facts(result));
    return facts;
  } catch (const Json::exception&) {
    refuse("{}: it is not a whole result of `graphrun explain --json`", printable(path));
  }
}

Json changes_between(const Facts& before, const Facts& after) {
  Facts both = before;
  both.insert(after.begin(), after.end());
  Json changes = Json::array();
  for (const auto& entry : both) {
    const auto fact = [&](const Facts& facts) {
      return facts.contains(entry.first) ? Json(facts.at(entry.first)) : Json();
    };
    if (fact(before) != fact(after))
      changes.push_back({{"name", entry.first}, {"before", fact(before)}, {"after", fact(after)}});
  }
  return changes;
}

void print_changes(std::string_view section, const Json& changes) {
  constexpr size_t most_shown = 20;
  print_line("{}: {}", section, changes.empty() ? "the same" : count_of(std::ssize(changes), "change"));
  for (size_t k = 0; k < std::min(changes.size(), most_shown); ++k) {
    const Json& change = changes[k];
    const std::string name = printable(text_of(change, "name"));
    if (change["before"].is_null() || change["after"].is_null()) {
      const bool added = change["before"].is_null();
      print_line("  {} {}: {}", added ? '+' : '-', name,
                 printable(text_of(change, added ? "after" : "before")));
    } else {
      print_line("    {}: {} -> {}", name, printable(text_of(change, "before")),
                 printable(text_of(change, "after")));
    }
  }
  if (changes.size() > most_shown)
    print_line("    and {} more; --json lists them", changes.size() - most_shown);
}

}  // namespace

int diff_command(const Options& options) {
  const Json first = read_result(options.graph);
  const Json second = read_result(options.other);
  const bool timed = first.contains("latency_us");
  if (timed != second.contains("latency_us")) {
    refuse("{} is a result of `bench` and {} of `explain`; diff compares two of a kind",
           printable(timed ? options.graph : options.other),
           printable(timed ? options.other : options.graph));
  }
  if (timed) return diff_timings(options, first, second);
  if (options.threshold) refuse("--threshold is for results of `bench`; those of `explain` hold no times");
  const std::vector<Facts> before = facts_in(options.graph, first);
  const std::vector<Facts> after = facts_in(options.other, second);
  Json json = {{"changed", before != after}};
  for (size_t k = 0; k < sections.size(); ++k) json[sections[k].name] = changes_between(before[k], after[k]);
  if (options.json) {
    print_json(json);
  } else if (before == after) {
    print_line("Nothing changed: the clusters, placement, transfers and memory are the same.");
  } else {
    for (const Section& section : sections) print_changes(section.name, json[section.name]);
  }
  return status::success;
}

}  // namespace graphrun::cli
