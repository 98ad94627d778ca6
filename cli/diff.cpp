// `diff`, and its comparison of two results of `explain --json`. Their inputs may differ: that a plan stays
// the same from one batch size to another is one of the things to find out.
#include <fmt/ranges.h>

#include <algorithm>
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

/// Sentences, by the name of the thing that they account for.
using Reasons = std::map<std::string, std::string>;

struct Section {
  std::string_view name;
  Facts (*facts)(const Json&);
  Reasons (*reasons)(const Json& before, const Json& after) = nullptr;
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

std::string cluster_name(const Json& cluster) {
  return display_name(fmt::format("{{{}}}", fmt::join(cluster.at("nodes").get<Strings>(), ", ")),
                      cluster.value("replica", -1));
}

Facts clusters_of(const Json& result) {
  Facts facts;
  for (const Json& cluster : result.at("clusters")) facts[cluster_name(cluster)] = "one kernel";
  return facts;
}

struct StoredDecision {
  std::string action;
  std::string node;
  std::string sentence;
};

StoredDecision decision_in(const Json& entry) {
  return {text_of(entry, "action"), display_name(text_of(entry, "node"), entry.value("replica", -1)),
          fmt::format("{} [{}]", text_of(entry, "detail"), text_of(entry, "reason"))};
}

/// Each node's decisions with one of these actions, as sentences.
std::multimap<std::string, std::string> decisions_of(const Json& result, const Strings& actions) {
  std::multimap<std::string, std::string> sentences;
  for (const Json& entry : result.at("decisions")) {
    const auto [action, node, sentence] = decision_in(entry);
    if (std::ranges::count(actions, action) > 0) sentences.emplace(node, sentence);
  }
  return sentences;
}

/// A cluster of one plan is absent from the other for what only that other declined to do with its nodes.
Reasons why_clusters_differ(const Json& before, const Json& after) {
  const Strings declined = {"not-fused", "not-chained", "not-recognized"};
  Reasons reasons;
  for (const auto& [with, without] : {std::tie(before, after), std::tie(after, before)}) {
    const auto own = decisions_of(with, declined);
    const std::set<std::pair<const std::string, std::string>> usual(own.begin(), own.end());
    const auto others = decisions_of(without, declined);
    for (const Json& cluster : with.at("clusters")) {
      for (const std::string& node : cluster.at("nodes").get<Strings>()) {
        const auto [first, last] = others.equal_range(display_name(node, cluster.value("replica", -1)));
        const auto found =
            std::find_if(first, last, [&](const auto& entry) { return !usual.contains(entry); });
        if (found != last) reasons.emplace(cluster_name(cluster), found->second);
      }
    }
  }
  return reasons;
}

Reasons why_placed(const Json& /*before*/, const Json& after) {
  const auto placed = decisions_of(after, {"placed"});
  return {placed.begin(), placed.end()};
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
    const std::string from = text_of(transfer, "from");
    const std::string to = text_of(transfer, "to");
    std::string& sizes =
        facts[fmt::format("{} from {} to {}", text_of(transfer, "tensor"), from, to == from ? "all" : to)];
    sizes += (sizes.empty() ? "" : " and ") + exact_bytes(transfer, "bytes");
  }
  return facts;
}

Facts memory_of(const Json& result) {
  return {{"values", exact_bytes(result, "arena_bytes")}, {"weights", exact_bytes(result, "weight_bytes")}};
}

constexpr std::array sections = {Section{"inputs", inputs_of},
                                 Section{"clusters", clusters_of, why_clusters_differ},
                                 Section{"placement", placement_of, why_placed},
                                 Section{"transfers", transfers_of}, Section{"memory", memory_of}};

/// Spells each bare NaN and Infinity as a string, as graphrun's own results do, so that none is read as a
/// time or a size.
std::string with_non_finite_quoted(const StrictJson& json) {
  std::string text;
  size_t copied = 0;
  for (const auto& [offset, value] : json.non_finite) {
    text.append(json.text, copied, json.text.find_last_not_of('-', offset - 1) + 1 - copied);
    text += fmt::format("\"{}\"", value);
    copied = std::min(json.text.find_first_not_of("0.", offset), json.text.size());
  }
  return text.append(json.text, copied);
}

Json read_result(const std::string& path) {
  const auto file = MappedFile::open(path);
  in_file(path, [&] { check_json(file->text()); });
  Json result = Json::parse(with_non_finite_quoted(make_strict(file->text())), nullptr, false);
  if (result.contains("error")) refuse("{}: it is the result of a command that failed", printable(path));
  if (!result.contains("latency_us") && !result.contains("decisions"))
    refuse("{}: it is not a result of `graphrun bench --json` or `graphrun explain --json`", printable(path));
  return result;
}

std::vector<Facts> facts_in(const std::string& path, const Json& result) {
  try {
    for (const Json& decision : result.at("decisions")) decision_in(decision);
    std::vector<Facts> facts;
    for (const Section& section : sections) facts.push_back(section.facts(result));
    return facts;
  } catch (const Json::exception&) {
    refuse("{}: it is not a whole result of `graphrun explain --json`", printable(path));
  }
}

Json changes_between(const Facts& before, const Facts& after, const Reasons& reasons) {
  Facts both = before;
  both.insert(after.begin(), after.end());
  Json changes = Json::array();
  for (const auto& entry : both) {
    const auto fact = [&](const Facts& facts) {
      return facts.contains(entry.first) ? Json(facts.at(entry.first)) : Json();
    };
    if (fact(before) == fact(after)) continue;
    changes.push_back({{"name", entry.first}, {"before", fact(before)}, {"after", fact(after)}});
    if (reasons.contains(entry.first)) changes.back()["why"] = reasons.at(entry.first);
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
    if (change.contains("why")) print_line("        {}", printable(text_of(change, "why")));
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
  for (size_t k = 0; k < sections.size(); ++k) {
    const auto reasons = sections[k].reasons;
    json[sections[k].name] =
        changes_between(before[k], after[k], reasons != nullptr ? reasons(first, second) : Reasons());
  }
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
