// Stands in front of the real NVRTC. Every kernel is truly compiled to a cubin, and then again for the host;
// the program is given the second, which is what the fake driver loads.

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "tests/cuda/fake/driver/ledger.h"
#include "tests/cuda/fake/driver/module.h"
#include "tests/cuda/fake/driver/refusal.h"
#include "tests/cuda/fake/fake.h"

namespace {

struct Program {
  nvrtcProgram real = nullptr;
  std::string source;
  std::string image;
};

Program& unwrap(nvrtcProgram program) { return *reinterpret_cast<Program*>(program); }

void* real_function(const char* name) {
  static void* const library = [] {
    const char* path = std::getenv("FAKE_CUDA_REAL_NVRTC");
    return dlopen(path != nullptr ? path : FAKE_REAL_NVRTC, RTLD_NOW);
  }();
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function != nullptr) return function;
  fake::violation(fmt::format("cannot find the real {}; FAKE_CUDA_REAL_NVRTC names its library", name));
  std::abort();
}

/// 90 for sm_90. 0 for a virtual architecture or none, for which there is no cubin.
int architecture_of(const std::vector<const char*>& options) {
  for (const std::string_view option : options) {
    for (const std::string_view flag : {"--gpu-architecture=sm_", "-arch=sm_"}) {
      if (option.starts_with(flag)) return static_cast<int>(std::strtol(&option[flag.size()], nullptr, 10));
    }
  }
  return 0;
}

}  // namespace

#define FAKE_REAL(function) reinterpret_cast<decltype(&function)>(real_function(#function))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* nvrtcGetErrorString(nvrtcResult result) { return FAKE_REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcVersion(int* major, int* minor) {
  if (fake::must_fail("nvrtcVersion")) return NVRTC_ERROR_INTERNAL_ERROR;
  return FAKE_REAL(nvrtcVersion)(major, minor);
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  if (fake::must_fail("nvrtcGetNumSupportedArchs")) return NVRTC_ERROR_INTERNAL_ERROR;
  return FAKE_REAL(nvrtcGetNumSupportedArchs)(count);
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  if (fake::must_fail("nvrtcGetSupportedArchs")) return NVRTC_ERROR_INTERNAL_ERROR;
  return FAKE_REAL(nvrtcGetSupportedArchs)(architectures);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int header_count,
                               const char* const* headers, const char* const* header_names) {
  if (fake::must_fail("nvrtcCreateProgram")) return NVRTC_ERROR_OUT_OF_MEMORY;
  nvrtcProgram real = nullptr;
  const nvrtcResult result =
      FAKE_REAL(nvrtcCreateProgram)(&real, source, name, header_count, headers, header_names);
  if (result != NVRTC_SUCCESS) return result;
  *program = reinterpret_cast<nvrtcProgram>(new Program{real, source, {}});
  fake::count_handle("NVRTC program", 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  fake::count_call("nvrtcDestroyProgram");
  if (program == nullptr || *program == nullptr) return NVRTC_ERROR_INVALID_PROGRAM;
  const nvrtcResult result = FAKE_REAL(nvrtcDestroyProgram)(&unwrap(*program).real);
  delete &unwrap(*program);
  *program = nullptr;
  fake::count_handle("NVRTC program", -1);
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count, const char* const* given) {
  if (fake::must_fail("nvrtcCompileProgram")) return NVRTC_ERROR_OUT_OF_MEMORY;
  Program& program = unwrap(handle);
  std::vector<const char*> options(given, given + count);
  options.push_back("--no-cache");  // NVRTC's own cache lives in the driver, and would call the fake.
  const nvrtcResult result = FAKE_REAL(nvrtcCompileProgram)(program.real, count + 1, options.data());
  const int architecture = architecture_of(options);
  if (result != NVRTC_SUCCESS || architecture == 0) return result;
  try {
    program.image = fake::make_image(program.source, architecture);
    return NVRTC_SUCCESS;
  } catch (const fake::Refusal& refusal) {
    fake::violation(refusal.violation);
    return NVRTC_ERROR_COMPILATION;
  }
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) {
  return FAKE_REAL(nvrtcGetProgramLogSize)(unwrap(program).real, bytes);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return FAKE_REAL(nvrtcGetProgramLog)(unwrap(program).real, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  if (fake::must_fail("nvrtcGetCUBINSize")) return NVRTC_ERROR_INTERNAL_ERROR;
  *bytes = unwrap(program).image.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  if (fake::must_fail("nvrtcGetCUBIN")) return NVRTC_ERROR_INTERNAL_ERROR;
  unwrap(program).image.copy(cubin, std::string::npos);
  return NVRTC_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
