// float32 products and convolutions by oneDNN, on our threads and in our memory.
#include <algorithm>
#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <unordered_map>

#include "devices/cpu/products/product.h"
#include "devices/cpu/strided_copy.h"

namespace graphrun::cpu {
namespace {

using Layout = dnnl::memory::desc;
constexpr auto f32 = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

/// Lends a Parallel to oneDNN for the length of one call.
class Threads final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  Threads(Parallel& parallel, int count) : parallel_(parallel), count_(count) {}

  int get_num_threads() const override { return count_; }
  bool get_in_parallel() const override { return inside_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int parts, const std::function<void(int, int)>& body) override {
    const auto run_part = [&](int64_t part, int /*lane*/) { body(static_cast<int>(part), parts); };
    if (inside_ || parts == 1) return Serial().run(parts, 1, run_part);
    inside_ = true;
    parallel_.run(parts, count_, run_part);
    inside_ = false;
  }

 private:
  Parallel& parallel_;
  int count_;
  bool inside_ = false;  ///< Changed only while no part runs.
};

/// An argument that is one of the kernel's buffers.
struct Binding {
  int name;
  Layout layout;
  size_t buffer;
};

/// One of oneDNN's primitives. Its memory objects hold addresses, so each run makes its own.
class Call {
 public:
  using Arguments = std::unordered_map<int, dnnl::memory>;

  Call(const dnnl::primitive_desc_base& descriptor, int threads)
      : primitive_(descriptor.get()), scratch_(descriptor.scratchpad_desc()), threads_(threads) {}

  static dnnl::memory at(const Layout& layout, const std::byte* data) {
    return {layout, engine(), const_cast<std::byte*>(data)};
  }

  int64_t scratch_bytes() const { return static_cast<int64_t>(scratch_.get_size()); }

  void run(Arguments arguments, Parallel& parallel, std::byte* scratch) const {
    arguments.emplace(DNNL_ARG_SCRATCHPAD, at(scratch_, scratch));
    Threads threads(parallel, threads_);
    primitive_.execute(dnnl::threadpool_interop::make_stream(engine(), &threads), arguments);
  }

 private:
  dnnl::primitive primitive_;
  Layout scratch_;
  int threads_;
};

dnnl::primitive_attr strict_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

/// A product or a convolution, before post-ops are chosen for it.
struct Problem {
  Layout weights;  ///< As they are given.
  Layout result;   ///< Channels are its axis 1.
  Layout bias;
  /// Gives an empty descriptor for what oneDNN cannot do.
  std::function<dnnl::primitive_desc(const Layout& bias, const dnnl::primitive_attr&)> describe;

  Layout layout_of(PostOp::Spread spread) const {
    if (spread == PostOp::Spread::whole) return result;
    Shape shape(result.get_ndims(), 1);
    if (spread == PostOp::Spread::channel) shape[1] = result.get_dims()[1];
    return {shape, f32, row_major_strides(shape)};
  }
};

struct Choice {
  dnnl::primitive_desc descriptor;
  std::vector<Binding> bindings;  ///< Of the post-ops.
};

dnnl::algorithm algorithm_of(Function function) {
  switch (function) {
    case Function::add: return dnnl::algorithm::binary_add;
    case Function::sub: return dnnl::algorithm::binary_sub;
    case Function::mul: return dnnl::algorithm::binary_mul;
    default: return dnnl::algorithm::binary_div;
  }
}

/// The post-ops up to the first activation. oneDNN's relu and clip turn NaN into 0, and its gelu turns
/// infinity into NaN; its one exact relu, elu with an alpha of 0, costs more than a pass of our own over the
/// result.
std::span<const PostOp> arithmetic_of(std::span<const PostOp> post_ops) {
  using enum Function;
  return {post_ops.begin(), std::ranges::find_if_not(post_ops, [](const PostOp& op) {
            return op.function == add || op.function == sub || op.function == mul || op.function == div;
          })};
}

Choice describe_with(const Problem& problem, std::span<const PostOp> post_ops) {
  std::vector<Binding> bindings;
  const bool has_bias = !post_ops.empty() && post_ops[0].function == Function::add &&
                        post_ops[0].spread == PostOp::Spread::channel;
  if (has_bias) bindings.push_back({DNNL_ARG_BIAS, problem.bias, post_ops[0].input});
  dnnl::post_ops chain;
  for (const PostOp& op : post_ops.subspan(bindings.size())) {
    bindings.push_back({DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1,
                        problem.layout_of(op.spread), op.input});
    chain.append_binary(algorithm_of(op.function), bindings.back().layout);
  }
  dnnl::primitive_attr attributes = strict_attributes();
  attributes.set_post_ops(chain);
  return {problem.describe(has_bias ? problem.bias : Layout(), attributes), std::move(bindings)};
}

/// The most post-ops that leave the implementation as it is with none; nothing if that is a slow one.
std::optional<Choice> choose(const Problem& problem, std::span<const PostOp> post_ops) {
  constexpr size_t most_post_ops = 8;
  Choice plain = describe_with(problem, {});
  if (!plain.descriptor) return std::nullopt;
  const std::string_view name = plain.descriptor.impl_info_str();
  if (name.starts_with("ref")) return std::nullopt;
  // The kernels built on a general product apply post-ops an element at a time.
  if (name.find("gemm:") != std::string_view::npos) return plain;
  for (size_t count = std::min(post_ops.size(), most_post_ops); count > 0; --count) {
    Choice fused = describe_with(problem, post_ops.first(count));
    if (fused.descriptor && name == fused.descriptor.impl_info_str()) return fused;
  }
  return plain;
}

class DnnlKernel final : public Kernel {
 public:
  DnnlKernel(const Choice& choice, const Layout& given_weights, const Operand& weights,
             const HeadRequest& request)
      : call_(choice.descriptor, request.threads),
        bindings_(choice.bindings),
        given_weights_(given_weights),
        weights_(choice.descriptor.weights_desc()),
        name_(choice.descriptor.impl_info_str()) {
    bindings_.push_back({DNNL_ARG_SRC, choice.descriptor.src_desc(), 0});
    bindings_.push_back({DNNL_ARG_DST, choice.descriptor.dst_desc(), request.inputs.size()});
    if (!weights.constant && weights_ == given_weights) return;
    weight_bytes_ = round_up(static_cast<int64_t>(weights_.get_size()), buffer_alignment);
    reorder_.emplace(
        dnnl::reorder::primitive_desc(engine(), given_weights, engine(), weights_, strict_attributes()),
        request.threads);
    if (!weights.constant) return;
    std::string form = "oneDNN ";
    for (Layout* layout : {&given_weights_, &weights_})
      std::ranges::copy(layout->get_blob(), std::back_inserter(form));
    packed_ =
        request.loader.weights.get(weights, form, weight_bytes_ / size_of(DType::float32), [&](float* to) {
          pack(reinterpret_cast<const std::byte*>(floats_of(weights)), reinterpret_cast<std::byte*>(to),
               request.loader.parallel, allocate_host(reorder_->scratch_bytes()).get());
        });
    reorder_.reset();
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    std::byte* scratch = workspace.scratch;
    const std::byte* weights = packed_ ? reinterpret_cast<const std::byte*>(packed_.get()) : buffers[1];
    if (reorder_) {
      weights = workspace.scratch;
      scratch += weight_bytes_;
      pack(buffers[1], workspace.scratch, workspace.parallel, scratch);
    }
    Call::Arguments arguments = {{DNNL_ARG_WEIGHTS, Call::at(weights_, weights)}};
    for (const auto& [argument, layout, buffer] : bindings_)
      arguments.emplace(argument, Call::at(layout, buffers[buffer]));
    call_.run(std::move(arguments), workspace.parallel, scratch);
  }

  std::string name() const override { return "oneDNN " + name_; }
  int64_t packed_bytes(size_t input) const override { return input == 1 && packed_ ? weight_bytes_ : 0; }

  int64_t scratch_bytes() const override {
    return reorder_ ? weight_bytes_ + std::max(call_.scratch_bytes(), reorder_->scratch_bytes())
                    : call_.scratch_bytes();
  }

 private:
  void pack(const std::byte* from, std::byte* to, Parallel& parallel, std::byte* scratch) const {
    reorder_->run({{DNNL_ARG_FROM, Call::at(given_weights_, from)}, {DNNL_ARG_TO, Call::at(weights_, to)}},
                  parallel, scratch);
  }

  Call call_;
  std::vector<Binding> bindings_;  ///< Of every argument but the weights.
  Layout given_weights_;
  Layout weights_;
  std::optional<Call> reorder_;  ///< For weights that must be packed on every run.
  Packed packed_;
  int64_t weight_bytes_ = 0;
  std::string name_;
};

std::optional<Product> compile_problem(const Problem& problem, const Operand& weights,
                                       const HeadRequest& request) try {
  // A primitive divides its work when it is created, by this setting of the creating thread.
  dnnl_threadpool_interop_set_max_concurrency(request.threads);
  const std::optional<Choice> choice = choose(problem, arithmetic_of(request.post_ops));
  if (!choice) return std::nullopt;
  return Product{std::make_unique<DnnlKernel>(*choice, problem.weights, weights, request),
                 choice->bindings.size()};
} catch (const dnnl::error& error) {
  fail("oneDNN: {}", error.what());
}

/// The layout of a matrix whose rows or columns are contiguous and do not overlap.
std::optional<Layout> matrix_layout(int64_t rows, int64_t columns, int64_t row_stride, int64_t stride) {
  if (rows == 1) row_stride = columns;
  if (columns == 1) stride = 1;
  const bool plain = (stride == 1 && row_stride >= columns) || (row_stride == 1 && stride >= rows);
  return plain ? std::optional(Layout({rows, columns}, f32, {row_stride, stride})) : std::nullopt;
}

Layout any_layout(const Layout& given) { return {given.get_dims(), f32, dnnl::memory::format_tag::any}; }

/// Constant weights as a row-major tensor of their own, since oneDNN takes no negative or zero strides.
Operand made_dense(const Operand& weights, const KernelRequest& request, Parallel& parallel) {
  Operand dense{weights.dtype, weights.shape, row_major_strides(weights.shape),
                Tensor(weights.dtype, weights.shape)};
  const StridedCopy copy(weights.dtype, weights.shape, weights.strides, dense.strides);
  const std::byte* from = weights.constant.data() + weights.offset * size_of(weights.dtype);
  std::byte* to = dense.constant.mutable_data();
  parallel_ranges(parallel, request.threads, copy.blocks(), 1,
                  [&](int64_t begin, int64_t end, int /*lane*/) { copy.run(from, to, begin, end); });
  weights.constant.release_pages();
  return dense;
}

/// oneDNN keeps a convolution's geometry in ints, and multiplies some of them.
bool fits_ints(const Window& window) {
  constexpr int64_t limit = 1 << 15;
  return std::ranges::all_of(
      std::array{&window.strides, &window.dilations, &window.pads_before, &window.pads_after},
      [](const Shape* values) { return std::ranges::max(*values) < limit; });
}

}  // namespace

std::optional<Product> onednn_head(const Matrices& matrices, const HeadRequest& request) {
  const auto [m, n, k, a_row_stride, a_stride, b_row_stride, b_stride] = matrices;
  const std::optional<Layout> a = matrix_layout(m, k, a_row_stride, a_stride);
  const std::optional<Layout> b = matrix_layout(k, n, b_row_stride, b_stride);
  if (!a || !b) return std::nullopt;
  Problem problem{*b, Layout({m, n}, f32, {n, 1}), Layout({1, n}, f32, {n, 1})};
  problem.describe = [&](const Layout& bias, const dnnl::primitive_attr& attributes) {
    const Layout weights = request.inputs[1].constant ? any_layout(*b) : *b;
    return dnnl::matmul::primitive_desc(engine(), *a, weights, bias, problem.result, attributes, true);
  };
  return compile_problem(problem, request.inputs[1], request);
}

std::optional<Product> onednn_head(const Conv& conv, const HeadRequest& request) {
  using Tag = dnnl::memory::format_tag;
  constexpr std::array channels_last = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  const Window& window = conv.window;
  const Operand& given = request.inputs[1];
  const bool dense = is_row_major(given.shape, given.strides);
  if (window.strides.size() > channels_last.size() || !fits_ints(window) || !(dense || given.constant))
    return std::nullopt;
  const Tag tag = channels_last[window.strides.size() - 1];

  Shape grouped = given.shape;
  grouped[0] /= conv.groups;
  if (conv.groups > 1) grouped.insert(grouped.begin(), conv.groups);
  Shape gaps = window.dilations;
  for (int64_t& gap : gaps) --gap;
  Problem problem{Layout(grouped, f32, row_major_strides(grouped)),
                  Layout(request.outputs[0].shape, f32, tag), Layout({given.shape[0]}, f32, Tag::a)};
  problem.describe = [&](const Layout& bias, const dnnl::primitive_attr& attributes) {
    return dnnl::convolution_forward::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        Layout(request.inputs[0].shape, f32, tag), any_layout(problem.weights), bias, problem.result,
        window.strides, gaps, window.pads_before, window.pads_after, attributes, true);
  };
  return compile_problem(problem, dense ? given : made_dense(given, request, request.loader.parallel),
                         request);
}

}  // namespace graphrun::cpu
