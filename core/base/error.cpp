#include "core/base/error.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

namespace graphrun {

Error Error::at(std::string_view place) const { return {fault_, fmt::format("{}: {}", place, what())}; }

void throw_error(Fault fault, fmt::string_view format, fmt::format_args args) {
  throw Error(fault, fmt::vformat(format, args));
}

void assertion_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "graphrun: internal error at {}:{}: {}\nThis is a bug; please report it.\n", file, line,
             condition);
  std::abort();
}

}  // namespace graphrun
