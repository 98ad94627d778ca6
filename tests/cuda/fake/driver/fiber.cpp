#include "tests/cuda/fake/driver/fiber.h"

#include <sys/mman.h>

#include <new>
#include <utility>
#include <vector>

/// Exchanges the stack pointer with `*other_side`, and the registers that the x86-64 ABI keeps across a call
/// with those saved there. `first` stays in its register, and so is the argument of a new fiber's entry.
extern "C" [[gnu::visibility("hidden")]] void fake_switch_stack(void* first, void** other_side);
asm(R"(
  .pushsection .text
fake_switch_stack:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov (%rsi), %rax
  mov %rsp, (%rsi)
  mov %rax, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");

namespace fake {
namespace {

constexpr size_t saved_registers = 6;
constexpr size_t guard_bytes = 4096;

std::vector<std::byte*>& spare_stacks() {
  static auto& stacks = *new std::vector<std::byte*>;  // It outlives the static destructors.
  return stacks;
}

std::byte* take_stack() {
  std::vector<std::byte*>& spare = spare_stacks();
  if (!spare.empty()) {
    std::byte* stack = spare.back();
    spare.pop_back();
    return stack;
  }
  void* mapping = mmap(nullptr, guard_bytes + Fiber::stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping, guard_bytes, PROT_NONE) != 0) throw std::bad_alloc();
  return static_cast<std::byte*>(mapping) + guard_bytes;
}

}  // namespace

void Fiber::start(void (*body)(void*), void* argument) {
  body_ = body;
  argument_ = argument;
  if (stack_ == nullptr) stack_ = take_stack();
  // The tops of the stacks are staggered, or they would all compete for the same few lines of the cache.
  const size_t stagger = stack() / guard_bytes % 61 * 64;
  auto* top = reinterpret_cast<void**>(stack_ + stack_bytes - stagger);
  top[-1] = nullptr;  // Where enter() would return to.
  top[-2] = reinterpret_cast<void*>(&enter);
  other_side_ = static_cast<void*>(top - 2 - saved_registers);
}

bool Fiber::resume() {
  fake_switch_stack(this, &other_side_);
  if (body_ != nullptr) return false;
  drop_stack();
  return true;
}

void Fiber::pause() { fake_switch_stack(this, &other_side_); }

void Fiber::enter(Fiber* fiber) {
  fiber->body_(fiber->argument_);
  fiber->body_ = nullptr;
  fiber->pause();
}

void Fiber::drop_stack() {
  if (stack_ != nullptr) spare_stacks().push_back(std::exchange(stack_, nullptr));
}

}  // namespace fake
