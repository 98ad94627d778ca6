#include "core/base/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "core/base/error.h"
#include "core/base/text.h"

namespace graphrun {

Memory allocate_host(int64_t bytes) {
  constexpr int64_t huge_page = int64_t{2} << 20U;
  const bool huge = bytes >= huge_page;
  void* address = nullptr;
  if (::posix_memalign(&address, huge ? huge_page : buffer_alignment, bytes > 0 ? bytes : 1) != 0) {
    fail("out of memory: cannot allocate {}", format_bytes(bytes));
  }
  // Huge pages make the first touch several times cheaper, and spare the TLB afterwards.
  if (huge) ::madvise(address, static_cast<size_t>(bytes / huge_page * huge_page), MADV_HUGEPAGE);
  return {static_cast<std::byte*>(address), [](std::byte* block) { std::free(block); }};
}

}  // namespace graphrun
