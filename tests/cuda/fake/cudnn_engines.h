// The fake cuDNN's engines: which graphs each one takes, and what it computes.
#pragma once

#include <cudnn_graph.h>

#include <optional>
#include <span>

#include "tests/cuda/fake/library.h"

namespace fake::library {

struct Tensor {
  int64_t id;
  Array array;  ///< Without an address.
  int64_t alignment;
  bool is_virtual;
};

struct Convolution {
  Tensor x, w, y;
  Element compute;
  bool flips;  ///< A true convolution, and not a cross-correlation.
  std::vector<int64_t> strides, dilations, before, after;
  double alpha, beta;
};

struct Pointwise {
  cudnnPointwiseMode_t mode;
  Element compute;
  Tensor x;
  std::optional<Tensor> b;
  Tensor y;
  double x_scale, b_scale;
  double lower_clip, upper_clip, lower_slope;
  bool asks_for_nan;
};

/// Each pointwise operation takes the result of the operation before it.
struct Graph {
  Convolution convolution;
  std::vector<Pointwise> tail;

  const Tensor& result() const { return tail.empty() ? convolution.y : tail.back().y; }
  std::vector<Tensor> inputs() const;
};

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool (*is_offered)(const Graph&);
  bool finalises = true;

  bool has(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes, note) != 0; }
};

/// In the order in which the heuristics offer them. Those that a careful caller passes over come first.
std::span<const Engine> engines();

/// How many inputs it has, or 0 if the fake lacks it.
int arity_of(cudnnPointwiseMode_t mode);

int64_t workspace_of(const Engine& engine, const Graph& graph);

/// Only inside Work::run.
void run(const Engine& engine, const Graph& graph, const std::map<int64_t, void*>& addresses);

}  // namespace fake::library
