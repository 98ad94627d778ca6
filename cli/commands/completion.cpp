#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands/reference.h"

namespace graphrun::cli {
namespace {

/// Quotes `text` as one word for bash, zsh or fish.
std::string single_quoted(std::string_view text) {
  std::string result = "'";
  for (const char letter : text) result += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return result + "'";
}

bool takes_path(const FlagReference& flag) {
  return flag.value == "FILE" || flag.value == "PATH" || flag.value == "DIR" || flag.value == "NAME=VALUE";
}

/// Where the script offers nothing, bash falls back on the names of files.
constexpr std::string_view bash_frame = R"(_graphrun() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} flag=${{COMP_WORDS[COMP_CWORD-1]}} words=
  # Bash splits --flag=value into three words.
  if [[ $word == = ]]; then word=; elif [[ $flag == = ]]; then flag=${{COMP_WORDS[COMP_CWORD-2]}}; fi
  if ((COMP_CWORD == 1)); then
    words='{}'
  else
    case "${{COMP_WORDS[1]}} $flag $word" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _graphrun graphrun
)";

std::string bash_script(const Reference& commands) {
  std::string names = "--help --version";
  std::string cases;
  const auto offer = [&](const std::string& pattern, const std::vector<std::string>& words) {
    if (!words.empty()) cases += fmt::format("      {}) words='{}' ;;\n", pattern, fmt::join(words, " "));
  };
  for (const CommandReference& command : commands) {
    names += " " + command.name;
    std::vector<std::string> flags = {"--help"};
    for (const FlagReference& flag : command.flags) {
      flags.insert(flags.end(), flag.names.begin(), flag.names.end());
      offer(fmt::format("'{} {} '*", command.name, flag.names.back()), flag.choices);
    }
    offer(fmt::format("'{} '*' -'*", command.name), flags);
    offer(fmt::format("'{} '*", command.name), command.choices);
  }
  return fmt::format(bash_frame, names, cases);
}

std::string zsh_action(const std::vector<std::string>& choices, bool files) {
  if (!choices.empty()) return fmt::format("({})", fmt::join(choices, " "));
  return files ? "_files" : " ";
}

std::string zsh_text(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == ':') result += '\\';
    result += letter;
  }
  return result;
}

constexpr std::string_view zsh_frame = R"(#compdef graphrun
_graphrun() {{
  if ((CURRENT == 2)); then
    local -a known=({}
    )
    _describe command known
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
# The first holds when zsh loads this from its fpath, and the second when it is sourced.
if [[ $funcstack[1] == _graphrun ]]; then _graphrun "$@"; else compdef _graphrun graphrun; fi
)";

std::string zsh_script(const Reference& commands) {
  std::string names;
  std::string cases;
  for (const CommandReference& command : commands) {
    names += "\n      " + single_quoted(command.name + ":" + command.help);
    std::vector<std::string> specs = {"--help"};
    for (const std::string& operand : command.operands)
      specs.push_back(single_quoted(fmt::format(":{}:{}", operand, zsh_action(command.choices, true))));
    for (const FlagReference& flag : command.flags) {
      for (const std::string& name : flag.names) {
        std::string spec = fmt::format("*{}[{}]", name, zsh_text(flag.help));
        if (!flag.value.empty()) {
          spec = fmt::format("*{}{}[{}]:{}:{}", name, name.starts_with("--") ? "=" : "+", zsh_text(flag.help),
                             zsh_text(flag.value), zsh_action(flag.choices, takes_path(flag)));
        }
        specs.push_back(single_quoted(spec));
      }
    }
    cases += fmt::format("    {}) _arguments {} ;;\n", command.name, fmt::join(specs, " \\\n      "));
  }
  return fmt::format(zsh_frame, names, cases);
}

std::string fish_script(const Reference& commands) {
  std::string text =
      "complete -c graphrun -l help\ncomplete -c graphrun -n __fish_use_subcommand -l version\n";
  const auto one_of = [](const std::vector<std::string>& choices) {
    return choices.empty() ? "" : fmt::format(" -f -a '{}'", fmt::join(choices, " "));
  };
  for (const CommandReference& command : commands) {
    text += fmt::format("complete -c graphrun -n __fish_use_subcommand -f -a {} -d {}\n", command.name,
                        single_quoted(command.help));
    const std::string start =
        fmt::format("complete -c graphrun -n '__fish_seen_subcommand_from {}'", command.name);
    if (!command.choices.empty()) text += start + one_of(command.choices) + "\n";
    for (const FlagReference& flag : command.flags) {
      text += start;
      for (const std::string& name : flag.names)
        text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      if (!flag.value.empty()) text += takes_path(flag) ? " -r" : " -x";
      text += fmt::format("{} -d {}\n", one_of(flag.choices), single_quoted(flag.help));
    }
  }
  return text;
}

}  // namespace

std::string completion_script(const Reference& commands, std::string_view shell) {
  if (shell == "bash") return bash_script(commands);
  return shell == "zsh" ? zsh_script(commands) : fish_script(commands);
}

}  // namespace graphrun::cli
