// The geometry of a window that slides over spatial axes, from the attributes that such operators share.
#pragma once

#include <string_view>

#include "core/ops/call.h"

namespace graphrun::ops {

/// Returns an attribute of `count` numbers, none below `least`. If it is absent, they all equal `least`.
Shape per_axis(const Call& call, std::string_view name, size_t count, int64_t least);

std::string_view auto_pad(const Call& call);

/// Returns the spatial sizes of `weights`. Refuses weights, or a "kernel_shape", that do not suit input 0.
Shape kernel_of(const Call& call, Term weights);

/// Returns the window as its attributes state it, whatever "auto_pad" says.
Window stated_window(const Call& call, size_t axes);

/// Returns the window over input 0, with the pads that "auto_pad" asks for.
Window window_of(const Call& call, const Shape& kernel);

/// Returns how far a window reaches along one axis, from its first tap to its last.
int64_t extent_of(const Window& window, const Shape& kernel, size_t axis);

/// Returns how many places the window has along each axis of `image`. Refuses a window that does not fit.
Dims places_of(const Window& window, const Shape& kernel, const Dims& image);

/// Returns a [places, taps] term for each axis: the coordinate of each tap of the window at each place. A
/// coordinate may lie in the padding.
Terms tap_coordinates(Builder& builder, const Window& window, const Shape& kernel, const Dims& places);

/// Like tap_coordinates(), as row-major positions in `image`. A tap in the padding gets one past the last.
Term tap_positions(Builder& builder, const Window& window, const Shape& kernel, const Dims& places,
                   const Dims& image);

/// Returns `result` plus the bias, if there is one, which has an entry for each channel.
Term add_bias(Term result, const std::optional<Term>& bias);

}  // namespace graphrun::ops
