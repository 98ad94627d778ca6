#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <vector>

#include "core/base/checked.h"
#include "core/base/device_name.h"
#include "core/base/files.h"
#include "core/base/hash.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "tests/support/temp_dir.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("users' text cannot drive a terminal") {
  CHECK(quote("caf\u00e9 \U0001f600") == "\"caf\u00e9 \U0001f600\"");
  CHECK(printable("a\n\x1b[2J\x7f") == R"(a\n\x1b[2J\x7f)");
  CHECK(printable("\xc2\x9b") == R"(\xc2\x9b)");          // A C1 control
  CHECK(printable("\xe0\x80\xaf") == R"(\xe0\x80\xaf)");  // Overlong
  CHECK(printable("\xed\xa0\x80") == R"(\xed\xa0\x80)");  // A surrogate
  CHECK(printable("\xe2\x82") == R"(\xe2\x82)");          // Cut short
}

TEST_CASE("the nearest name is suggested only if it is near") {
  constexpr std::array<std::string_view, 4> names = {"MatMul", "Mul", "Relu", "x"};
  CHECK(suggestion("matmul", names) == R"(; did you mean "MatMul"?)");
  CHECK(suggestion("Rleu", names) == R"(; did you mean "Relu"?)");
  CHECK(suggestion("Convolution", names).empty());
  CHECK(suggestion("y", names).empty());
}

TEST_CASE("a glob matches whole names, and its star crosses slashes") {
  CHECK(glob_matches("loop/*", "loop/step/guess"));
  CHECK(glob_matches("*a*b", "aaXbab"));
  CHECK(glob_matches("caf?", "caf\u00e9"));
  CHECK(glob_matches("*", ""));
  CHECK_FALSE(glob_matches("step", "loop/step"));
  CHECK_FALSE(glob_matches("a?", "a"));
}

TEST_CASE("quantities are shown with three digits and a unit") {
  CHECK(format_bytes(1023) == "1023 B");
  CHECK(format_bytes(1536 * 1024) == "1.50 MiB");
  CHECK(format_duration(0.25) == "250 ns");
  CHECK(format_duration(12'340) == "12.3 ms");
  CHECK(format_duration(999.7) == "1.00 ms");
  CHECK(count_of(1, "node") == "1 node");
  CHECK(count_of(1024, "node") == "1,024 nodes");
}

TEST_CASE("every spelling of a device gives the first") {
  for (const char* text : {"gpu:0", "GPU", "cuda:0", "/gpu:0", "/device:GPU:0", "/task:0/gpu:0"}) {
    CHECK(to_string(parse_device_name(text)) == "gpu:0");
  }
  CHECK(to_string(parse_device_name("/task:1/CPU:2")) == "/task:1/cpu:2");
  for (const char* text : {"", "tpu:0", "gpu:", "gpu:-1", "gpu0", "gpu:0x", "cpu:99999999999", "/task:1"}) {
    CHECK_THROWS_WITH(parse_device_name(text), ContainsSubstring("is not a device"));
  }
}

TEST_CASE("sizes that overflow are refused") {
  CHECK(checked_mul(int64_t{1} << 31U, int64_t{1} << 31U) == int64_t{1} << 62U);
  CHECK_THROWS_AS(checked_mul(int64_t{1} << 32U, int64_t{1} << 31U), Error);
  CHECK_THROWS_AS(checked_add(INT64_MAX, 1), Error);
  CHECK(ceil_div(INT64_MAX, 2) == int64_t{1} << 62U);
}

TEST_CASE("an error gathers its places, outermost first") {
  CHECK_THROWS_WITH(within("file", [] { within("node", [] { fail("{} broke", 1); }); }),
                    "file: node: 1 broke");
}

TEST_CASE("text hashes to the published FNV-1a values") {
  CHECK(hash_text("a") == 0xaf63dc4c8601ec8c);
  CHECK(hash_text("foobar") == 0x85944171f73967e8);
}

TEST_CASE("parallel ranges cover each index once, from multiples of the grain") {
  Serial serial;
  for (const int64_t count : {1, 16, 17, 1000}) {
    std::vector<int> visits(count);
    parallel_ranges(serial, 3, count, 16, [&](int64_t begin, int64_t end, int /*lane*/) {
      CHECK(begin % 16 == 0);
      for (int64_t i = begin; i < end; ++i) ++visits.at(i);
    });
    CHECK(visits == std::vector<int>(count, 1));
  }
}

TEST_CASE("a file is replaced on commit, and otherwise left as it was") {
  const TempDir dir;
  const fs::path path = dir.write("out", "old");
  {
    AtomicFile file(path);
    file.write("new");
  }
  check_writable(dir / "other");
  CHECK(contents_of(path) == "old");
  CHECK(std::distance(fs::directory_iterator(dir.path()), {}) == 1);
  const auto before = MappedFile::open(path);
  write_file(path, "new");
  CHECK(contents_of(path) == "new");
  CHECK(before->text() == "old");
}

TEST_CASE("replacing a file keeps its permissions and the links to it") {
  const TempDir dir;
  const fs::path path = dir.write("out", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("out", dir / "link");
  write_file(dir / "link", "new");
  CHECK(fs::is_symlink(dir / "link"));
  CHECK(contents_of(path) == "new");
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a path that cannot be read or written is refused by name") {
  const TempDir dir;
  CHECK_THROWS_WITH(MappedFile::open(dir / "absent"), ContainsSubstring("absent: cannot read it"));
  CHECK_THROWS_WITH(MappedFile::open(dir.path()), ContainsSubstring("cannot read it"));
  CHECK_THROWS_WITH(write_file(dir.path(), ""), ContainsSubstring("it is a folder"));
  CHECK_THROWS_WITH(check_writable(dir / "absent/out"), ContainsSubstring("out: cannot write it"));
}

TEST_CASE("released pages of a file come back when they are read") {
  const TempDir dir;
  const std::string text(1'000'000, 'x');
  const auto file = MappedFile::open(dir.write("big", text), FileUse::model);
  file->release(file->bytes().subspan(5000, 50'000));
  CHECK((file->text() == text));
}

}  // namespace
}  // namespace graphrun
