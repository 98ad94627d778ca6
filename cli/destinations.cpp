#include "cli/destinations.h"

#include <set>

#include "cli/html_report.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace graphrun::cli {
namespace {

namespace fs = std::filesystem;

Strings destinations_of(const Options& options) {
  Strings paths = {options.save_inputs, options.save_outputs, options.save_variables,
                   options.save_tuning, options.trace,        options.report};
  std::erase(paths, "");
  return paths;
}

}  // namespace

void check_destinations(const Options& options) {
  for (const std::string& path : {options.save_inputs, options.save_outputs, options.save_variables}) {
    if (!path.empty()) check_values_path(path);
  }
  if (!options.report.empty()) require_html_report();
  std::set<fs::path> files;
  for (const std::string& path : destinations_of(options)) {
    check_writable(path);
    std::error_code error;
    const fs::path file = fs::weakly_canonical(fs::absolute(path), error);
    if (!files.insert(error ? fs::path(path) : file).second)
      refuse("{}: two flags name this file, and one would overwrite the other", printable(path));
  }
}

void protect_sources(const Options& options, std::span<const fs::path> sources) {
  for (const std::string& path : destinations_of(options)) {
    for (const fs::path& source : sources) {
      if (std::error_code ignored; fs::equivalent(source, path, ignored))
        refuse("{}: writing it would overwrite the graph or its weights", printable(path));
    }
  }
}

}  // namespace graphrun::cli
