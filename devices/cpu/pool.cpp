// Pool's two kernels. Both see channels-last images; each plane of row-major data is an image of one channel,
// unless the planes are small enough for planes_as_channels.h.
#include <algorithm>
#include <cstring>

#include "core/ir/scalar_math.h"
#include "core/ir/strides.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/planes_as_channels.h"
#include "devices/cpu/simd/pool_loops.h"
#include "devices/cpu/taps.h"

namespace graphrun::cpu {
namespace {

/// A pool over channels-last images that have at least two spatial axes.
struct PooledImages {
  Pool pool;
  Operand x;
  Shape result;
  Combiner combiner;

  PooledImages(const Pool& given, const KernelRequest& request)
      : pool(given),
        x(request.inputs[0]),
        result(request.outputs[0].shape),
        combiner(given.kind == Pool::Kind::max ? Combiner::max : Combiner::sum) {
    const bool planes = is_row_major(x.shape, x.strides) && is_row_major(result, request.outputs[0].strides);
    for (Shape* shape : {&x.shape, &result}) {
      if (planes) (*shape)[0] *= std::exchange((*shape)[1], 1);
      if (given.size.size() == 1) shape->insert(shape->begin() + 2, 1);
    }
    if (given.size.size() == 1) {
      Window& window = pool.window;
      for (Shape* ones : {&pool.size, &window.strides, &window.dilations}) ones->insert(ones->begin(), 1);
      for (Shape* zeros : {&window.pads_before, &window.pads_after}) zeros->insert(zeros->begin(), 0);
    }
    x.strides = strides_in_order(x.shape, channels_last_order(static_cast<int>(x.shape.size())));
  }

  int64_t channels() const { return x.shape[1]; }

  /// Returns the taps along the first so many spatial axes.
  Taps taps(size_t axes) const {
    Shape size = pool.size;
    size.resize(axes);
    return {pool.window, size, Strides(axes), x, result};
  }

  /// Returns what PoolPass calls a share.
  double share(Taps::Counts counts) const {
    const auto terms =
        static_cast<double>(pool.kind == Pool::Kind::average_with_pads ? counts.with_pads : counts.on_data);
    return x.dtype == DType::float64 ? terms : 1 / terms;
  }
};

/// Visits all the taps of each place. An item is a run of places along a line.
KernelPointer compile_direct_pool(const PooledImages& images, const KernelRequest& request) {
  constexpr int64_t run_elements = 4096;
  const int64_t channels = images.channels();
  const int64_t size = size_of(images.x.dtype);
  const int64_t line = images.result.back();
  const int64_t stride = images.pool.window.strides.back();
  const Taps taps = images.taps(images.pool.size.size());
  const std::vector<Taps::Run> runs = taps.runs(ceil_div(run_elements, channels), stride);
  const PoolLoops::Loop loop = pool_loops(images.combiner, images.x.dtype).whole;
  const Work work(request, element_count(images.result) / channels / line * std::ssize(runs),
                  taps.most() * ((line / std::ssize(runs) * channels) + 16),
                  taps.most() * int64_t{sizeof(int64_t)});
  return make_kernel("pool", work, [=](std::byte* const* buffers, int64_t item, std::byte* scratch) {
    const Taps::Run run = runs[item % std::ssize(runs)];
    const int64_t place = (item / std::ssize(runs) * line) + run.first;
    const Taps::Counts counts = taps.list(place, as<int64_t>(scratch), nullptr);
    loop({.x = buffers[0],
          .out = buffers[1] + (place * channels * size),
          .taps = std::span(as<int64_t>(scratch), counts.on_data),
          .inner = {run.count, run.count > 1 ? stride * channels : 0, channels},
          .width = channels,
          .share = images.share(counts)});
  });
}

/// Combines the lines under the window, and then the places along each such line of totals. Both passes fill
/// their vectors with adjoining pixels, however few the channels are. An item is a run of lines, in as many
/// images as the first-level cache has room for.
class SeparablePool final : public Kernel {
 public:
  static bool suits(const PooledImages& images) {
    constexpr int64_t many_channels = 16;
    constexpr int64_t few_taps = 9;
    const Window& window = images.pool.window;
    const int64_t width = images.x.shape.back();
    // The padding along a line is stored, so it must be modest, and so must the places that a stride skips.
    const int64_t modest = (2 * width) + 64;
    if (std::max({window.pads_before.back(), window.pads_after.back(), window.strides.back()}) > modest ||
        images.x.count() == 0)
      return false;
    if (images.channels() < many_channels)
      return window.strides.back() <= std::min(4 * images.pool.size.back(), short_stride) ||
             has_long_windows(images);
    return window.strides.back() == 1 && images.taps(images.pool.size.size()).most() > few_taps;
  }

  SeparablePool(const PooledImages& images, const KernelRequest& request)
      : images_(images),
        loops_(pool_loops(images.combiner, images.x.dtype)),
        total_(total_type(images.combiner, images.x.dtype)),
        down_(images.taps(images.pool.size.size() - 1)),
        channels_(images.channels()),
        stride_(images.pool.window.strides.back()),
        halves_(stride_ == 2 && channels_ == 1),
        reduces_(has_long_windows(images)),
        places_(halves_ || reduces_ ? images.result.back() : ((images.result.back() - 1) * stride_) + 1),
        margin_(images.pool.window.pads_before.back() * channels_),
        pitch_(round_up(stored_pixels() * channels_, buffer_alignment / size_of(total_))),
        lines_(element_count(images.result) / images.result[0] / channels_ / images.result.back()),
        rows_(std::max<int64_t>(cache_bytes / (pitch_ * size_of(total_)), 1)),
        runs_(down_.runs(rows_, images.pool.window.strides.end()[-2])),
        group_(rows_ / std::ranges::max(runs_, {}, &Taps::Run::count).count),
        items_per_group_(lines_ / images.result.end()[-2] * std::ssize(runs_)),
        work_(request, ceil_div(images.result[0], group_) * items_per_group_,
              ceil_div(std::min(group_, images.result[0]) * lines_, items_per_group_) * pitch_ *
                  (down_.most() + (reduces_ ? 1 : images.pool.size.back())),
              (rows_ * pitch_ * (size_of(total_) + size_of(images.x.dtype))) + (down_.most() * 8) + 8) {
    describe_line();
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
      // The first pass leaves the padding as it is.
      fill_with_identity(scratch, std::min(rows_, images_.result[0] * lines_) * pitch_);
      for (int64_t item = begin; item < end && !workspace.cancellation.requested(); ++item)
        run_item(item, buffers, scratch);
    });
  }

  std::string name() const override { return "separable pool"; }
  int64_t scratch_bytes() const override { return work_.scratch_bytes(); }

 private:
  static constexpr int64_t cache_bytes = 16 << 10;

  /// Up to this stride, computing every place of a line takes less time than leaving the vectors empty.
  static constexpr int64_t short_stride = 8;

  /// Whether the windows along a line are long and far apart, so that each is best reduced as a row.
  static bool has_long_windows(const PooledImages& images) {
    const int64_t size = images.pool.size.back();
    const Window& window = images.pool.window;
    return size > short_stride && window.strides.back() > short_stride && window.dilations.back() == 1;
  }

  /// Reduces each window to one total in `spare`, and lets the second pass finish those.
  void reduce_windows(PoolPass pass, std::byte* spare) const {
    const int64_t size = size_of(total_);
    const int64_t rows = pass.outer.count * pass.inner.count;
    fill_with_identity(spare, rows * pass.width);
    const ReduceLoop reduce = reduce_loop(images_.combiner, total_);
    const int64_t length = images_.pool.size.back();
    const int64_t together = length == stride_ ? places_ : 1;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t place = 0; place < places_; place += together) {
        reduce(pass.x + (((row * pitch_) + (place * stride_ * channels_)) * size),
               spare + (((row * places_) + place) * channels_ * size), together, length, channels_);
      }
    }
    pass.x = spare;
    pass.taps = pass.taps.first(1);
    pass.outer.from = pass.inner.count * pass.width;
    pass.inner.from = pass.width;
    loops_.second(pass);
  }

  void fill_with_identity(std::byte* totals, int64_t count) const {
    copy_loop(total_)({reinterpret_cast<const std::byte*>(&identity_), 0, 0}, {totals, 0, 1}, 1, count);
  }

  int64_t stored_pixels() const {
    const Window& window = images_.pool.window;
    const int64_t reach = ((images_.result.back() - 1) * stride_) +
                          ((images_.pool.size.back() - 1) * window.dilations.back()) + 2;
    return std::max(reach, window.pads_before.back() + images_.x.shape.back());
  }

  void describe_line() {
    const Pool& pool = images_.pool;
    for (int64_t tap = 0; tap < pool.size.back(); ++tap)
      across_.push_back(tap * pool.window.dilations.back() * channels_);
    with_type(total_, [&]<typename T>() {
      const auto identity = scalar::identity<Widened<T>>(images_.combiner);
      std::memcpy(&identity_, &identity, sizeof identity);
    });
    if (images_.combiner == Combiner::max) return;
    const Taps taps = images_.taps(pool.size.size());
    for (int64_t place = 0; place < places_; ++place) {
      const double share = images_.share(taps.along_line(halves_ || reduces_ ? place : place / stride_));
      shares_.insert(shares_.end(), channels_, share);
    }
  }

  void run_item(int64_t item, std::byte* const* buffers, std::byte* totals) const {
    const Operand& x = images_.x;
    const int64_t size = size_of(x.dtype);
    const int64_t image = item / items_per_group_ * group_;
    const int64_t count = std::min(group_, x.shape[0] - image);
    const Taps::Run run = runs_[item % std::ssize(runs_)];
    const int64_t line = (image * lines_) +
                         (item % items_per_group_ / std::ssize(runs_) * images_.result.end()[-2]) + run.first;
    auto* offsets = as<int64_t>(totals + (rows_ * pitch_ * size_of(total_)));
    const Taps::Counts counts = down_.list(line, offsets, nullptr);
    const int64_t line_step = run.count > 1 ? images_.pool.window.strides.end()[-2] * x.strides.end()[-2] : 0;
    loops_.first({.x = buffers[0],
                  .out = totals + (margin_ * size_of(total_)),
                  .taps = std::span(offsets, counts.on_data),
                  .outer = {count, x.strides[0], run.count * pitch_},
                  .inner = {run.count, line_step, pitch_},
                  .width = x.shape.back() * channels_});

    const int64_t length = images_.result.back() * channels_;
    std::byte* out = buffers[1] + (line * length * size);
    PoolPass pass{.x = totals,
                  .out = out,
                  .taps = across_,
                  .outer = {count, run.count * pitch_, lines_ * length},
                  .inner = {run.count, pitch_, length},
                  .width = places_ * channels_,
                  .share = images_.share(counts),
                  .shares = shares_.data()};
    auto* spare = reinterpret_cast<std::byte*>(offsets + down_.most());
    if (reduces_) return reduce_windows(pass, spare);
    if (pass.width == length) return (halves_ ? loops_.second_halving : loops_.second)(pass);
    // The places in between are computed too, and are then left behind.
    pass.out = spare;
    pass.outer.to = pass.outer.from;
    pass.inner.to = pass.inner.from;
    loops_.second(pass);
    const CopyLoop copy = copy_loop(x.dtype);
    for (int64_t k = 0; k < count; ++k) {
      const std::byte* from = pass.out + (k * run.count * pitch_ * size);
      std::byte* to = out + (k * lines_ * length * size);
      if (channels_ == 1) copy({from, pitch_, stride_}, {to, length, 1}, run.count, length);
      for (int64_t row = 0; channels_ > 1 && row < run.count; ++row) {
        copy({from + (row * pitch_ * size), stride_ * channels_, 1},
             {to + (row * length * size), channels_, 1}, length / channels_, channels_);
      }
    }
  }

  PooledImages images_;
  PoolLoops loops_;
  DType total_;
  Taps down_;
  int64_t channels_;
  int64_t stride_;
  bool halves_;     ///< The second pass skips every other place by itself.
  bool reduces_;    ///< The windows are reduced as rows.
  int64_t places_;  ///< The second pass computes this many places of a line.
  int64_t margin_;  ///< A line of totals starts with this many elements of padding.
  int64_t pitch_;   ///< The lines of totals are this many elements apart.
  int64_t lines_;   ///< The result has this many lines for each image.
  int64_t rows_;    ///< The scratch memory holds this many lines of totals.
  std::vector<Taps::Run> runs_;
  int64_t group_;  ///< An item covers this many images.
  int64_t items_per_group_;
  Work work_;
  std::vector<int64_t> across_;
  std::vector<double> shares_;
  uint64_t identity_ = 0;  ///< These are the bits of the combiner's identity, in the totals' type.
};

}  // namespace

KernelPointer compile_primitive(const Pool& pool, const KernelRequest& request) {
  if (has_small_planes(request))
    return with_planes_as_channels(
        request, [&](const KernelRequest& group) { return compile_primitive(pool, group); });
  const PooledImages images(pool, request);
  if (SeparablePool::suits(images)) return std::make_unique<SeparablePool>(images, request);
  return compile_direct_pool(images, request);
}

}  // namespace graphrun::cpu
