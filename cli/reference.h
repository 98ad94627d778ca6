// The man page and the shells' completions, which are written from the parser's own description of itself.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace graphrun::cli {

struct FlagReference {
  std::vector<std::string> names;  ///< With their dashes.
  std::string value;               ///< What its help calls the value; empty if it takes none.
  std::vector<std::string> choices;
  std::string group;
  std::string help;

  bool operator==(const FlagReference&) const = default;
};

struct CommandReference {
  std::string name;
  std::string help;
  std::string example;
  std::vector<std::string> operands;
  std::vector<std::string> choices;  ///< Of its operands. If there are none, they are files.
  std::vector<FlagReference> flags;
};

using Reference = std::vector<CommandReference>;

/// In roff.
std::string man_page(const Reference& commands, std::string_view version);

/// `shell` is bash, zsh or fish.
std::string completion_script(const Reference& commands, std::string_view shell);

}  // namespace graphrun::cli
