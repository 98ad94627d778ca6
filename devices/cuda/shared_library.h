// NVIDIA's libraries are opened at run time, so that graphrun starts on machines that lack them.
#pragma once

#include <string>

namespace graphrun::cuda {

/// A library is never closed, because NVIDIA's leave threads and exit handlers behind.
class SharedLibrary {
 public:
  /// Looks where the dynamic linker does, and then in the toolkit. Fails, saying why, if it is not there.
  explicit SharedLibrary(std::string soname);

  /// Fails if the library lacks the function.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string soname_;
  void* handle_ = nullptr;
};

}  // namespace graphrun::cuda

/// Declares a member that is called like the function, in a struct that starts with `SharedLibrary library`.
/// The headers turn some names into versioned ones, such as cuMemAlloc_v2, and that is the symbol found.
#define GRAPHRUN_IMPORT(function) GRAPHRUN_IMPORT_AS(function)
#define GRAPHRUN_IMPORT_AS(symbol) decltype(::symbol)* symbol = library.find<decltype(::symbol)>(#symbol)
