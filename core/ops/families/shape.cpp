// Operators that read a tensor's shape, or give the same elements another one.
#include <algorithm>

#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

Term identity(const Call& call) { return call.input(0); }

Term shape_of(const Call& call) {
  const Term x = call.input(0);
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int first = bound(call.integer("start", 0));
  const int end = std::max(first, bound(call.integer("end", x.rank())));
  return constant(call.builder(), x.dims(first, end), {end - first});
}

Term count_elements(const Call& call) {
  return constant(call.builder(), {product(call.input(0).dims())}, {});
}

Term reshape_to(const Call& call) {
  const Term x = call.input(0);
  const Dims wanted = call.required_list("shape");
  const auto refuse_because = [&](std::string_view reason) {
    refuse("cannot reshape {} to {}: {}", to_string(x.shape()), to_string(sizes(wanted)), reason);
  };

  Dims dims = wanted;
  std::optional<size_t> open;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (same_size(dims[axis], 0) && !call.flag("allowzero")) {
      if (axis >= x.type().dims.size()) refuse_because("a 0 copies a dimension that the input lacks");
      dims[axis] = x.type().dims[axis];
    } else if (dims[axis] < 0) {
      if (open || !same_size(dims[axis], -1)) refuse_because("the only negative size may be one -1");
      open = axis;
      dims[axis] = 1;
    }
  }
  if (open) {
    const Dim rest = product(dims);
    if (same_size(rest, 0) || !coincide(product(x.dims()) % rest, 0))
      refuse_because("no one size fits in place of -1");
    dims[*open] = product(x.dims()) / rest;
  }
  return reshape(x, dims);
}

Term flatten(const Call& call) {
  const Term x = call.input(0);
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  return reshape(x, {product(x.dims(0, axis)), product(x.dims(axis, x.rank()))});
}

Term remove_axes(const Call& call) {
  const Term x = call.input(0);
  if (const std::optional<Dims> named = call.list("axes")) return squeeze(x, resolve_axes(*named, x.rank()));
  Axes axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int axis) { return !same_size(x.dim(axis), 1); });
  return squeeze(x, axes);
}

Term insert_axes(const Call& call) {
  const Term x = call.input(0);
  const Dims named = call.required_list("axes");
  if (named.size() > max_rank) refuse("cannot insert {} axes; the limit is {}", named.size(), max_rank);
  Axes axes = resolve_axes(named, x.rank() + static_cast<int>(named.size()));
  std::ranges::sort(axes);
  Dims dims = x.dims();
  for (const int axis : axes) dims.insert(dims.begin() + axis, 1);
  return reshape(x, dims);
}

Term permute(const Call& call) {
  const Term x = call.input(0);
  if (const std::optional<Dims> order = call.list("perm"))
    return transpose(x, resolve_axes(*order, x.rank()));
  const Axes forwards = axis_range(0, x.rank());
  return transpose(x, {forwards.rbegin(), forwards.rend()});
}

Term expand(const Call& call) {
  const Term x = call.input(0);
  return broadcast(x, common_dims(x.dims(), call.required_list("shape")));
}

Term repeated_along_axes(Term x, const Dims& repeats) {
  // Each repeated axis gets a new one before it, which is broadcast and then merged with it.
  Dims spaced;
  Dims repeated;
  Dims merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spaced.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    spaced.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    merged.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast(reshape(x, spaced), repeated), merged);
}

Term tile(const Call& call) {
  const Term x = call.input(0);
  const Dims repeats = call.required_list("repeats");
  if (std::ssize(repeats) != x.rank() || std::ranges::any_of(repeats, [](Dim n) { return n < 0; })) {
    refuse("{} needs a count of 0 or more for each axis, not {}", to_string(x.shape()),
           to_string(sizes(repeats)));
  }
  // Copying short rows is slow, so the innermost repeats are made first, while the tensor is small.
  Dims inner(x.rank(), 1);
  Dims outer = repeats;
  int last = x.rank() - 1;
  while (last > 0 && repeats[last] == 1) --last;
  constexpr int64_t short_row = 64;
  if (last > 0 && product(x.dims(last, x.rank())).example() < short_row &&
      std::ranges::none_of(repeats, [](Dim n) { return n.example() == 0; }))
    std::swap(inner[last], outer[last]);
  return repeated_along_axes(repeated_along_axes(x, inner), outer);
}

/// The parts of an image [N, C, H, W], and the side of the blocks that move between depth and space.
struct Blocks {
  Dim n, c, h, w, side;
};

Blocks blocks_of(const Call& call) {
  const Term x = call.input(0);
  require_rank(x, 4, "the input");
  const int64_t side = call.integer("blocksize");
  if (side < 1) refuse("blocksize must be at least 1, not {}", side);
  return {x.dim(0), x.dim(1), x.dim(2), x.dim(3), side};
}

Term depth_to_space(const Call& call) {
  const Term x = call.input(0);
  const auto [n, c, h, w, side] = blocks_of(call);
  const Dim depth = divide_evenly(c, side * side, "depth");
  const Term moved = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                         ? transpose(reshape(x, {n, side, side, depth, h, w}), {0, 3, 4, 1, 5, 2})
                         : transpose(reshape(x, {n, depth, side, side, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(moved, {n, depth, h * side, w * side});
}

Term space_to_depth(const Call& call) {
  const auto [n, c, h, w, side] = blocks_of(call);
  const Dim height = divide_evenly(h, side, "height");
  const Dim width = divide_evenly(w, side, "width");
  const Axes order =
      call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  const Term moved = transpose(reshape(call.input(0), {n, c, height, side, width, side}), order);
  return reshape(moved, {n, c * side * side, height, width});
}

}  // namespace

Operators shape_operators() {
  return {
      {"Identity", 1, stored_types, {"input"}, {}, identity},
      // ONNX Runtime writes these two around what it ran on a GPU. Here the planner makes the transfers.
      {"MemcpyFromHost", 1, all_types, {"X"}, {}, identity},
      {"MemcpyToHost", 1, all_types, {"X"}, {}, identity},
      {"Shape", 1, stored_types, {"data"}, {since(15, "start"), since(15, "end")}, shape_of},
      {"Size", 1, stored_types, {"data"}, {}, count_elements},
      {"Reshape", 5, stored_types, {"data", indices("shape")}, {since(14, "allowzero")}, reshape_to},
      {"Flatten", 1, stored_types, {"input"}, {"axis"}, flatten},
      {"Squeeze",
       1,
       stored_types,
       {"data", indices("axes").optional().attribute_before(13)},
       {},
       remove_axes},
      {"Unsqueeze", 1, stored_types, {"data", indices("axes").attribute_before(13)}, {}, insert_axes},
      {"Transpose", 1, stored_types, {"data"}, {"perm"}, permute},
      {"Expand", 8, all_types, {"input", indices("shape")}, {}, expand},
      {"Tile", 6, all_types, {"input", indices("repeats")}, {}, tile},
      {"DepthToSpace", 1, all_types, {"input"}, {required("blocksize"), since(11, "mode")}, depth_to_space},
      {"SpaceToDepth", 1, all_types, {"input"}, {required("blocksize"), since(28, "mode")}, space_to_depth},
  };
}

}  // namespace graphrun::ops
