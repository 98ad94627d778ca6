// The primitives: what every user operator is lowered to, and all that a device has to run.
//
// Nothing broadcasts or converts implicitly. Only Map, Gather and the primitives that merely move
// elements (Concat, Pad, Delay, Scatter that replaces) take float16 and bfloat16: lowering widens the rest.
// Only a cast, View and Gather take int4 and uint4, and a cast to them must be given numbers that they hold.
// On a device with `half_matmuls`, MatMul and Conv take such operands too, and give float32. So do
// Pool, Softmax and Normalize, which compute in float32 and round their results.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/boxed.h"
#include "core/base/id.h"
#include "core/ir/block_format.h"
#include "core/ir/dim.h"
#include "core/ir/function.h"
#include "core/tensor/random.h"
#include "core/tensor/tensor.h"

namespace graphrun {

// ---- Values that no kernel computes.

/// The graph's parameter number `index`.
struct Input {
  int index = 0;
  Type type;
  bool operator==(const Input&) const = default;
};

struct Constant {
  Tensor value;
  /// If the numbers came from symbolic sizes, this holds the Dim::formula() of each element, as uint64. The
  /// elements are then only examples, and are computed again for each size.
  Tensor formulas;

  /// Makes a constant of elements in the form that element() returns.
  static Constant of(DType dtype, const Shape& shape, std::span<const Dim> elements);

  /// Returns an element with its formula. A float is given as the bits of its float64.
  Dim element(int64_t index) const;

  /// Returns the value, and makes the plan hold for these elements only.
  const Tensor& pinned() const;

  /// Two constants are equal if they have the same type and the same bits.
  bool operator==(const Constant& other) const;
};

/// Gives the same elements another shape, in the same row-major order.
struct Reshape {
  Dims dims;
  bool operator==(const Reshape&) const = default;
};

/// Axis k of the result is axis `permutation[k]` of the input.
struct Transpose {
  Axes permutation;
  bool operator==(const Transpose&) const = default;
};

/// Takes, along each axis, `dims` elements from `starts` on, `steps` apart. The `steps` may be negative.
struct Slice {
  Dims starts;
  Shape steps;
  Dims dims;
  bool operator==(const Slice&) const = default;
};

/// Repeats axes of size 1, and adds leading ones, by numpy's rule.
struct Broadcast {
  Dims dims;
  bool operator==(const Broadcast&) const = default;
};

/// A View indexes its input in another way, by strides and without a copy.
struct View {
  std::variant<Reshape, Transpose, Slice, Broadcast> how;
  bool operator==(const View&) const = default;
};

// ---- Work on a device.

/// Applies a scalar function to inputs of one shape. `result` is its result type.
struct Map {
  Function function = Function::cast;
  DType result = DType::float32;
  bool operator==(const Map&) const = default;
};

/// Each element is its own row-major position, as int64.
struct Iota {
  Dims dims;
  bool operator==(const Iota&) const = default;
};

enum class Combiner : uint8_t { sum, product, max, min };

/// Combines the axes [first_axis, end_axis), which stay, with size 1. Over nothing it gives the
/// identity: 0, 1, the lowest value (-inf) or the highest. NaN wins in max and min, which also take bool.
struct Reduce {
  Combiner combiner = Combiner::sum;
  int first_axis = 0;
  int end_axis = 0;
  /// The sum of floats is taken in float64, and divided by the number of its terms before it is rounded. So
  /// the mean of equal float32 numbers is exactly that number.
  bool mean = false;
  bool operator==(const Reduce&) const = default;
};

/// Finds the int64 position of the largest or smallest element on an axis, which stays, with size 1.
struct ArgReduce {
  Combiner combiner = Combiner::max;
  int axis = 0;
  bool last_of_ties = false;
  bool operator==(const ArgReduce&) const = default;
};

/// Computes running sums or products along an axis.
struct Prefix {
  Combiner combiner = Combiner::sum;
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;
  bool operator==(const Prefix&) const = default;
};

/// Sorts the last axis stably, with NaN as the largest, and keeps the first `count` elements. The two results
/// are the values and their int64 positions.
struct Sort {
  Dim count;
  bool descending = false;
  bool operator==(const Sort&) const = default;
};

// A quantised MatMul or Conv takes four inputs: two factors, each int8 or uint8, and then their zero points,
// each of its factor's type. The first zero point is one number. The second is one number, or a vector with
// one for each column or filter. The result is the int32 sum of (a - a's zero) * (b - b's zero), which wraps
// and never saturates. A Conv's padding adds nothing. Only a device with `quantized_matmuls` is given these.

/// Multiplies [..., M, K] by [K, N], or by [..., K, N] with the same leading sizes.
struct MatMul {
  /// If this is set, the left factor is float32, and the inputs after it are the parts of weights [K, N] in
  /// blocks. Only a device with `block_weights` gets such a MatMul, and only if the parts are constants.
  std::optional<BlockFormat> blocks;
  bool quantized = false;
  bool operator==(const MatMul&) const = default;
};

/// Takes float32 or float64 matrices [..., N, N], and gives [...]. It uses Gaussian elimination with partial
/// pivoting, and multiplies the pivots in float64.
struct Determinant {
  bool operator==(const Determinant&) const = default;
};

/// A window that slides over the axes from 2 on. Each member has one entry for each such axis.
struct Window {
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
  bool operator==(const Window&) const = default;
};

/// Convolves data [N, C, ...] with weights [M, C / groups, ...]. A bias is a separate Map.
struct Conv {
  Window window;
  int64_t groups = 1;
  /// If this is not 0, a device may use Winograd's method on square tiles with this many results a side,
  /// within the error bound that core/ir/winograd.h states.
  int winograd_tile = 0;
  bool quantized = false;
  bool operator==(const Conv&) const = default;
};

struct Pool {
  enum class Kind : uint8_t { max, average, average_with_pads };
  Kind kind = Kind::max;
  Shape size;
  Window window;
  /// Keeps a last window that overhangs the padding, if it starts before the trailing pad. The
  /// overhang never counts in an average.
  bool round_up = false;
  bool operator==(const Pool&) const = default;
};

/// Pools a grid of bins for each region of an image. It takes data [N, C, H, W], the regions [R, 4] and their
/// images' int64 numbers [R], and gives [R, C, rows, columns]. A region is its top and its left, and then the
/// height and the width of one bin, in pixels. A bin that holds nothing gives 0.
///
/// A sample is interpolated from the four pixels around it. Within a pixel of the image it moves to the edge,
/// and beyond that it is 0.
struct RegionPool {
  /// `largest_term` is the largest of the weighted pixels of any sample, and `largest_pixel` takes no
  /// samples.
  enum class Kind : uint8_t { average, largest_term, largest_pixel };
  Kind kind = Kind::average;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t samples = 0;  ///< A bin has this many along each axis; 0 means its length, rounded up.
  bool operator==(const RegionPool&) const = default;
};

/// Takes data and int32 or int64 indices, as ONNX's Gather does. A negative index counts from the end; an
/// index out of range fails.
struct Gather {
  int axis = 0;
  bool operator==(const Gather&) const = default;
};

/// Takes data [N, W], int64 rows [M] in [0, N), and updates [M, W]. In order, the updates replace those rows
/// of a copy of the data, or are combined with them.
struct Scatter {
  std::optional<Combiner> combiner;
  bool operator==(const Scatter&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// Surrounds its first input with its second, a scalar. No amount is negative.
struct Pad {
  Dims before;
  Dims after;
  bool operator==(const Pad&) const = default;
};

/// Softmax works over the last axis.
struct Softmax {
  bool logarithm = false;
  bool operator==(const Softmax&) const = default;
};

/// Computes (x - mean) / sqrt(variance + epsilon) over the last axis, or x / sqrt(mean(x^2) + epsilon) if not
/// `centered`. A centered row of equal numbers gives exactly 0. A scale, or a scale and a shift, may follow x
/// as inputs, each as long as that axis.
struct Normalize {
  double epsilon = 0;
  bool centered = true;
  bool operator==(const Normalize&) const = default;
};

/// Makes float32 numbers with fill_random(). The input is the number of the draw, a uint64 scalar.
struct Random {
  Distribution distribution = Distribution::uniform;
  uint64_t key = 0;
  Dims dims;
  bool operator==(const Random&) const = default;
};

/// Copies its input after a time, spent asleep or spinning.
struct Delay {
  double microseconds = 0;
  bool busy = false;
  bool operator==(const Delay&) const = default;
};

class LibraryNode;

/// Calls an operator of a user's library, on operands of any type but int4 and uint4. No pass knows what it
/// computes, so it is never folded, merged or fused, and evaluate() does not take it.
struct CustomCall {
  std::string op;
  std::shared_ptr<const LibraryNode> node;
  std::vector<Type> results;
  Dim flops;            ///< This is the library's own estimate, or 0.
  bool splits = false;  ///< It can use several threads.
  bool operator==(const CustomCall&) const = default;
};

// ---- A fused cluster: one pass over memory, described for any device.

/// A cluster's step computes one value at each row-major position. It may refer only to earlier steps.
struct Step {
  enum class Kind : uint8_t {
    load,      ///< The element of input args[0] at this position in that input's own shape.
    head,      ///< The element of the head's result.
    position,  ///< The position itself, as int64.
    apply,     ///< `function` of the steps args[0..arity).
    lookup,    ///< The element of the rank-1 input args[0] that the step args[1] indexes, as in Gather.
    gather,    ///< The element of Gather(input args[0], input args[1]) along the axis args[2].
  };
  Kind kind = Kind::load;
  DType dtype = DType::float32;
  Function function = Function::cast;
  std::array<int, 3> args{};
  OriginId origin;  ///< This user's node is blamed if the step fails.
  bool operator==(const Step&) const = default;
};

struct Fused {
  struct Result {
    int step = 0;
    Dims dims;  ///< The dims hold as many elements as `space`.
    bool operator==(const Result&) const = default;
  };

  /// The head is an optional MatMul or Conv of the first inputs. The steps then work on its result.
  std::variant<std::monostate, MatMul, Conv> head;
  Dims space;  ///< The steps run over this shape: that of the head's result or of the tail's input, if any.
  std::vector<Step> steps;
  std::vector<Result> results;
  /// A cluster with no head may reduce the last of `results`, of dims `space`, instead of storing it.
  std::optional<Reduce> tail;

  /// Returns the format of the head's weights, or null unless they are in blocks.
  const BlockFormat* blocks() const {
    const auto* product = std::get_if<MatMul>(&head);
    return product != nullptr && product->blocks ? &*product->blocks : nullptr;
  }

  bool operator==(const Fused&) const = default;
};

// ---- Named kernels: several clusters that a device runs as one, a few rows at a time, so that the values
// between them are never stored whole. A DeviceSpec says which of them the device has.

/// A cluster inside a named kernel. It has one result, which is the first input of the next part. The
/// kernel's inputs are the parts' other inputs, in order.
struct KernelPart {
  Boxed<Fused> cluster;
  int inputs = 0;  ///< The part takes this many of the kernel's inputs.
  bool operator==(const KernelPart&) const = default;
};

struct Attention {
  KernelPart scores;  ///< This MatMul multiplies the queries by the keys. A Softmax of its result follows.
  std::optional<KernelPart> weights;  ///< These element-wise steps follow that Softmax.
  KernelPart mix;                     ///< This MatMul multiplies the weights by the values.
  bool operator==(const Attention&) const = default;
};

/// A depthwise convolution, with a 1x1 convolution before it, after it or both.
struct DepthwiseBlock {
  std::optional<KernelPart> expand;
  KernelPart depthwise;
  std::optional<KernelPart> project;
  bool operator==(const DepthwiseBlock&) const = default;
};

/// A Normalize, with the element-wise steps on either side of it, such as the addition of a residual. The
/// Normalize's scale and shift follow the parts' inputs.
struct NormalizeBlock {
  /// This part may have several results. The last is normalised, and the others are the kernel's first ones.
  KernelPart before;
  Normalize normalize;
  std::optional<KernelPart> after;
  bool operator==(const NormalizeBlock&) const = default;
};

// ---- Primitives that the runtime itself handles.

/// Takes a snapshot of a variable.
struct Read {
  VariableId variable;
  Type type;
  bool operator==(const Read&) const = default;
};

/// Copies the input into a variable, in row-major order from element `first` on. It has no result.
struct Write {
  VariableId variable;
  int64_t first = 0;
  bool operator==(const Write&) const = default;
};

// Values leave a region, and go from one iteration to the next, through temporary variables; so If and Loop
// have no results. Their inputs are the parameters of their regions.

/// Runs one of two regions, by a bool scalar in a variable.
struct If {
  VariableId condition;
  RegionId then_region;
  RegionId else_region;
  bool operator==(const If&) const = default;
};

/// Runs a region for as long as a variable holds true.
struct Loop {
  VariableId condition;
  RegionId body;
  bool operator==(const Loop&) const = default;
};

/// Combines its inputs, one from each replica in order, and gives one replica its copy of the result.
struct AllReduce {
  Combiner combiner = Combiner::sum;
  bool mean = false;
  bool operator==(const AllReduce&) const = default;
};

/// Sends its input to the Recv of the same transfer. With no input, it only signals that it ran.
struct Send {
  TransferId transfer;
  bool operator==(const Send&) const = default;
};

struct Recv {
  TransferId transfer;
  std::optional<Type> type;  ///< A control edge has no type.
  bool operator==(const Recv&) const = default;
};

using PrimitiveKinds = std::variant<Input, Constant, View, Map, Iota, Reduce, ArgReduce, Prefix, Sort, MatMul,
                                    Determinant, Conv, Pool, RegionPool, Gather, Scatter, Concat, Pad,
                                    Softmax, Normalize, Random, Delay, Fused, Attention, DepthwiseBlock,
                                    NormalizeBlock, Read, Write, If, Loop, AllReduce, Send, Recv, CustomCall>;

/// These members are compiled once. Left to each file that copies a node, they would double its compile time.
struct Primitive : PrimitiveKinds {
  using PrimitiveKinds::variant;

  Primitive();
  Primitive(const Primitive& other);
  Primitive(Primitive&& other) noexcept;
  Primitive& operator=(const Primitive& other);
  Primitive& operator=(Primitive&& other) noexcept;
  ~Primitive();
  bool operator==(const Primitive& other) const;
};

template <typename... Kinds>
bool is_any_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

/// Returns the name of the primitive's kind, such as "MatMul".
std::string_view name_of(const Primitive& primitive);
std::string_view name_of(Combiner combiner);

/// Returns the scalar function that combines two elements.
constexpr Function function_of(Combiner combiner) {
  constexpr std::array functions = {Function::add, Function::mul, Function::max, Function::min};
  return functions[static_cast<size_t>(combiner)];
}

/// Returns the primitive itself if it is a cluster, or the clusters of a named kernel.
std::vector<Fused*> clusters_in(Primitive& primitive);

/// Returns every Dim that the primitive holds. A Constant's elements are not among them.
std::vector<Dim*> dims_in(Primitive& primitive);

/// A pure primitive's results depend on its inputs alone, so it may be folded, or merged with a duplicate.
bool is_pure(const Primitive& primitive);

}  // namespace graphrun
