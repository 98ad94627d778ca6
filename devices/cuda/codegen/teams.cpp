#include "devices/cuda/codegen/teams.h"

#include <algorithm>
#include <bit>

#include "core/base/checked.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

constexpr int64_t enough_blocks = 1024;  ///< To fill the largest GPUs.
constexpr int64_t few_turns = 4;         ///< A thread needs several loads in flight.
constexpr int64_t least_chunk_turns = 16;
constexpr int64_t many_turns = 128;

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(count, most))));
}

}  // namespace

Teams Teams::plan(int64_t lines, int64_t length, int64_t neighbours) {
  Teams teams{.lines = lines, .length = length, .spacing = power_of_two_for(neighbours, warp_threads)};
  teams.members = power_of_two_for(ceil_div(length, few_turns), teams.threads / teams.spacing);
  // Where there are lines enough, a team within one warp saves the barriers.
  while (teams.members * teams.spacing > warp_threads && teams.grid().blocks >= 2 * enough_blocks &&
         teams.turns() < many_turns) {
    teams.members /= 2;
  }
  const int64_t wanted = std::min(enough_blocks / teams.grid().blocks, teams.turns() / least_chunk_turns);
  if (wanted > 1) teams.chunks = ceil_div(teams.turns(), ceil_div(teams.turns(), wanted));
  return teams;
}

int64_t Teams::turns() const { return ceil_div(length, members * chunks); }

Grid Teams::grid() const { return {ceil_div(lines, threads / members), chunks, threads}; }

std::string Teams::roles() const {
  return fill(R"(const int thread = threadIdx.x, member = thread / $spacing % $members;
                 const Index line = Index(blockIdx.x) * $teams + thread / $span * $spacing + thread % $spacing;
                 const Index begin = $begin;
                 const Index end = line < $lines ? $end : 0;)",
              {{"spacing", spacing},
               {"members", members},
               {"teams", threads / members},
               {"span", members * spacing},
               {"lines", lines},
               {"begin", chunks > 1 ? times("Index(blockIdx.y)", turns() * members) : "0"},
               {"end", fill(chunks > 1 ? "least<Index>(begin + $chunk, $length)" : "$length",
                            {{"chunk", turns() * members}, {"length", length}})}});
}

std::string Teams::call(std::string_view function, std::string_view combine,
                        std::string_view arguments) const {
  return fill("$function<$threads, $members, $spacing, $combine>($arguments)", {{"function", function},
                                                                                {"threads", threads},
                                                                                {"members", members},
                                                                                {"spacing", spacing},
                                                                                {"combine", combine},
                                                                                {"arguments", arguments}});
}

}  // namespace graphrun::cuda
