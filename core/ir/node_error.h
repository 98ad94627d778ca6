// A kernel's failure, blamed on one of the user's nodes inside it.
#pragma once

#include <string>

#include "core/base/error.h"
#include "core/base/id.h"

namespace graphrun {

/// A plain Error from a kernel is blamed on the node that the kernel is named after.
class NodeError : public Error {
 public:
  NodeError(OriginId origin, const std::string& message)
      : Error(Fault::run_failed, message), origin_(origin) {}

  OriginId origin() const { return origin_; }

 private:
  OriginId origin_;
};

}  // namespace graphrun
