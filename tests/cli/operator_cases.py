"""Seeded random uses of the operators: their attributes, shapes and optional inputs."""

import math
from dataclasses import dataclass, field

import numpy as np
from onnx import helper


@dataclass(frozen=True)
class Fixed:
    """An input that the model holds as a constant."""

    value: np.ndarray


@dataclass
class Use:
    op: str
    inputs: list
    attrs: dict = field(default_factory=dict)
    results: int = 1
    unspecified: set = field(default_factory=set)  # The peer gives nothing of use as these results.


def use(op, *inputs, results=1, **attrs):
    """None is an omitted input or attribute."""
    return Use(op, list(inputs), {key: value for key, value in attrs.items() if value is not None}, results)


def ints(*values):
    return Fixed(np.array(values, np.int64))


def scalar(value, dtype=np.int64):
    return Fixed(np.array(value, dtype))


class Dice:
    def __init__(self, seed, opset):
        self.rng, self.opset = np.random.default_rng(seed), opset

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def list(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, value):
        return self.pick(value, None)

    def since(self, opset, value):
        return value if self.opset >= opset else None

    def floats(self, *shape, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def integers(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def indices(self, low, high, *shape):
        return self.rng.integers(low, high + 1, shape)

    def weights(self, value):
        """A constant or an input, since the two are planned differently."""
        return self.pick(value, Fixed(value))

    def window(self, axes):
        """The pads are smaller than the kernel, and every window fits in an axis of 7."""
        kernel = self.list(axes, 1, 3)
        pads = [self.int(0, size - 1) for size in kernel * 2]
        return {"kernel_shape": kernel, "strides": self.list(axes, 1, 3), "pads": pads}


KINDS = []


def kind(*opsets, peer="onnxruntime"):
    """Registers a maker of uses. The peer is "reference" where ONNX Runtime lacks the operator,
    strays from its definition, or is not accurate enough.
    """

    def register(make):
        KINDS.extend((make, opset, peer) for opset in opsets)
        return make

    return register


@kind(7, 22)
def conv_transpose(d):
    axes, groups = d.int(1, 3), d.int(1, 3)
    size, kernel, strides = d.list(axes, 3, 5), d.list(axes, 1, 5), d.list(axes, 1, 3)
    attrs = {"strides": strides, "dilations": d.list(axes, 1, 2), "group": groups}
    how = d.pick("pads", "pads", "shape", "auto")
    if how == "pads":
        attrs |= {
            "pads": [d.int(0, (k + 1) // 2) for k in kernel * 2],
            "output_padding": [d.int(0, s - 1) for s in strides],
        }
    elif how == "shape":
        full = zip(size, strides, kernel, attrs["dilations"], strict=True)
        attrs["output_shape"] = [(n - 1) * s + (k - 1) * g + 1 - d.int(0, 2) for n, s, k, g in full]
    else:
        kernel = [max(pair) for pair in zip(kernel, strides, strict=True)]
        attrs["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    channels, filters = groups * d.int(1, 3), d.int(1, 3)
    x, w = d.floats(d.int(1, 2), channels, *size), d.floats(channels, filters, *kernel)
    return use("ConvTranspose", x, d.weights(w), d.maybe(d.floats(filters * groups)), **attrs)


@kind(8, 22)
def max_pool_indices(d):
    axes = d.int(1, 3)
    x = np.round(d.floats(2, 2, *d.list(axes, 7, 9)) * 4)
    attrs = {"ceil_mode": d.since(10, d.int(0, 1)), "storage_order": d.int(0, 1), **d.window(axes)}
    return use("MaxPool", x, results=2, dilations=d.since(10, d.list(axes, 1, 2)), **attrs)


@kind(7, 18)
def lp_pool(d):
    axes = d.int(1, 3)
    x = d.floats(2, 2, *d.list(axes, 7, 9))
    newer = {"ceil_mode": d.since(18, d.int(0, 1)), "dilations": d.since(18, d.list(axes, 1, 2))}
    return use("LpPool", x, p=d.int(1, 3), **d.window(axes), **newer)


@kind(9, 22)
def max_unpool(d):
    axes = d.int(1, 3)
    x, kernel = d.floats(2, 2, *d.list(axes, 1, 3)), d.list(axes, 1, 3)
    places = d.rng.permutation(x.size * math.prod(kernel))[: x.size].reshape(x.shape)
    return use("MaxUnpool", x, places, kernel_shape=kernel, strides=kernel)


def places_of(window, image, dilations):
    pads, axes = window["pads"], len(image)
    spans = [(k - 1) * g + 1 for k, g in zip(window["kernel_shape"], dilations, strict=True)]
    return [(image[a] + pads[a] + pads[a + axes] - spans[a]) // window["strides"][a] + 1 for a in range(axes)]


@kind(18, peer="reference")
def col2im(d):
    axes = d.int(2, 3)
    window, image, dilations = d.window(axes), d.list(axes, 7, 9), d.list(axes, 1, 2)
    count, block = math.prod(places_of(window, image, dilations)), window.pop("kernel_shape")
    x = d.floats(d.int(1, 2), 2 * math.prod(block), count)
    return use("Col2Im", x, ints(*image), ints(*block), dilations=dilations, **window)


@kind(19)
def deform_conv(d):
    window, image, dilations = d.window(2), d.list(2, 7, 9), d.list(2, 1, 2)
    places, taps = places_of(window, image, dilations), math.prod(window["kernel_shape"])
    groups, offset_groups = d.int(1, 3), d.int(1, 2)
    x, w = d.floats(2, 6, *image), d.floats(2 * groups, 6 // groups, *window["kernel_shape"])
    offsets = d.floats(2, offset_groups * taps * 2, *places) * 3
    optional = d.maybe(d.floats(2 * groups)), d.maybe(d.floats(2, offset_groups * taps, *places))
    attrs = {"group": groups, "offset_group": offset_groups, "dilations": dilations, **window}
    return use("DeformConv", x, d.weights(w), offsets, *optional, **attrs)


@kind(7, 13)
def lrn(d):
    x = d.floats(2, d.int(1, 8), 3, 2) * 4
    return use("LRN", x, size=d.pick(1, 3, 5), alpha=d.maybe(0.3), beta=d.maybe(0.6), bias=d.maybe(2.0))


@kind(7, 9, 10)
def upsample(d):
    x, mode = d.floats(2, 2, *d.list(2, 2, 7)), d.pick("nearest", "linear")
    scales = [1.0, 1.0, *(d.pick(1.0, 1.5, 2.0, 2.3, 3.0, 0.6 if d.opset == 10 else 4.0) for _ in range(2))]
    if d.opset == 7:
        return use("Upsample", x, mode=mode, scales=scales)
    return use("Upsample" if d.opset == 9 else "Resize", x, d.weights(np.float32(scales)), mode=mode)


@kind(11, 13, 19)
def resize(d):
    x, mode = d.floats(2, d.pick(2, 16), *d.list(2, 4, 9)), d.pick("nearest", "linear", "cubic")
    own = {11: "tf_half_pixel_for_nn", 13: "asymmetric", 19: "half_pixel_symmetric"}[d.opset]
    mapping = d.pick(
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", own
    )
    attrs = {"mode": mode, "coordinate_transformation_mode": mapping}
    attrs["nearest_mode"] = d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": d.maybe(-0.5), "exclude_outside": d.int(0, 1)}
    omitted = Fixed(np.float32([])) if d.opset == 11 else None
    roi = omitted
    if mapping == "tf_crop_and_resize":
        roi = np.float32([0, 0, *d.floats(2, low=-0.2, high=0.4), 1, 1, *d.floats(2, low=0.6, high=1.2)])
        attrs["extrapolation_value"] = 7.0
    if d.int(0, 1):
        scales = [1, 1, *(d.pick(0.5, 0.7, 1.5, 2, 2.3) for _ in range(2))]
        return use("Resize", x, roi, Fixed(np.float32(scales)), **attrs)
    sizes = [d.pick(*(n for n in range(1, 15) if n != old)) for old in x.shape[2:]]
    return use("Resize", x, roi, omitted, d.weights(np.array([*x.shape[:2], *sizes])), **attrs)


@kind(13)
def resize_by_whole_factors(d):
    mapping = d.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    rounding = d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    x, scales = d.floats(2, 3, *d.list(2, 1, 9)), Fixed(np.float32([1, 1, *d.list(2, 1, 4)]))
    return use("Resize", x, None, scales, coordinate_transformation_mode=mapping, nearest_mode=rounding)


@kind(18, peer="reference")
def resize_any_axes(d):
    x = d.floats(*d.list(3, 3, 12))
    axes = [int(axis) for axis in d.rng.permutation(3)[: d.int(1, 3)]]
    attrs = {"mode": d.pick("linear", "cubic"), "antialias": d.int(0, 1), "exclude_outside": d.int(0, 1)}
    attrs["keep_aspect_ratio_policy"] = d.pick("stretch", "not_larger", "not_smaller")
    return use("Resize", x, None, None, ints(*d.list(len(axes), 3, 9)), axes=axes, **attrs)


@kind(16, 20)
def grid_sample(d):
    axes = 2 if d.opset == 16 else d.int(2, 3)
    modes = (
        ("nearest", "bilinear", "bicubic") if d.opset == 16 else ("nearest", "linear", "cubic")[: 5 - axes]
    )
    x, grid = d.floats(2, 3, *d.list(axes, 2, 6)), d.floats(2, *d.list(axes, 1, 5), axes) * d.pick(1, 4)
    padding = d.pick("zeros", "border", "reflection")
    return use("GridSample", x, grid, mode=d.pick(*modes), padding_mode=padding, align_corners=d.int(0, 1))


@kind(20)
def affine_grid(d):
    axes = d.int(2, 3)
    size = ints(2, 3, *d.list(axes, 2, 5))
    return use("AffineGrid", d.floats(2, axes, axes + 1), size, align_corners=d.int(0, 1))


def regions(d, count, reach):
    corners = d.floats(count, 2, low=-reach, high=8)
    return np.hstack([corners, corners + d.floats(count, 2, low=0.1, high=8 + 3 * reach)])


@kind(10, 16)
def roi_align(d):
    attrs = {"output_height": d.int(1, 3), "output_width": d.int(1, 3), "sampling_ratio": d.int(0, 2)}
    attrs |= {"mode": d.pick("avg", "max"), "spatial_scale": d.maybe(0.5)}
    attrs["coordinate_transformation_mode"] = d.since(16, d.pick("half_pixel", "output_half_pixel"))
    x = d.floats(2, 3, 6, 7) + d.pick(0, -2)
    return use("RoiAlign", x, regions(d, 5, d.pick(0, 3, 60)), d.indices(0, 1, 5), **attrs)


@kind(7)
def max_roi_pool(d):
    rois = np.hstack([d.indices(0, 1, 5, 1).astype(np.float32), regions(d, 5, d.pick(0, 3))])
    return use(
        "MaxRoiPool", d.floats(2, 3, 9, 8), rois, pooled_shape=d.list(2, 1, 3), spatial_scale=d.maybe(0.5)
    )


def recurrent(d, op, gates, activations, states, *more, **attrs):
    direction = d.pick("forward", "reverse", "bidirectional")
    ways, length, batch, width, hidden = 1 + (direction == "bidirectional"), *d.list(3, 1, 4), 3
    w, r = (d.weights(d.floats(ways, gates * hidden, size)) for size in (width, hidden))
    bias, lengths = d.floats(ways, 2 * gates * hidden), d.indices(1, length, batch).astype(np.int32)
    optional = [bias, lengths, *(d.floats(ways, batch, hidden) for _ in range(states))]
    optional += [d.floats(ways, count * hidden) for count in more]
    if d.int(0, 1):
        names = (
            "Sigmoid",
            "Tanh",
            "Relu",
            "Softsign",
            "HardSigmoid",
            "LeakyRelu",
            "Elu",
            "ScaledTanh",
            "Affine",
        )
        attrs["activations"] = [
            d.pick(*names[: 4 if op == "RNN" else None]) for _ in range(ways * activations)
        ]
        attrs |= {f"activation_{name}": d.floats(6, low=0.2).tolist() for name in ("alpha", "beta")}
    attrs |= {"direction": direction, "hidden_size": hidden, "clip": d.maybe(0.8)}
    return use(op, d.floats(length, batch, width), w, r, *map(d.maybe, optional), results=1 + states, **attrs)


@kind(7, 14)
def rnn(d):
    return recurrent(d, "RNN", 1, 1, 1)


@kind(7, 14)
def gru(d):
    return recurrent(d, "GRU", 3, 2, 1, linear_before_reset=d.int(0, 1))


@kind(7, 14)
def lstm(d):
    return recurrent(d, "LSTM", 4, 3, 2, 3, input_forget=d.int(0, 1))


@kind(12, peer="reference")
def einsum(d):
    sizes = dict(zip("abcDe", d.list(5, 1, 4), strict=True))
    terms = ["".join(d.pick(*sizes) for _ in range(d.int(1, 3))) for _ in range(d.int(1, 3))]
    batch = d.pick([], [2], [3, 2])
    inputs = [d.floats(*(d.pick(n, 1) for n in batch), *(sizes[letter] for letter in term)) for term in terms]
    dots = "..." if batch else ""
    letters = d.rng.permutation(sorted(set("".join(terms))))
    result = d.pick("", "->" + dots + "".join(letters[: d.int(0, len(letters))]))
    return use("Einsum", *inputs, equation=", ".join(dots + term for term in terms) + result)


@kind(23, 24, peer="reference")
def attention(d):
    batch, queries, keys, size, value_size = d.list(5, 1, 4)
    kv_heads, past = d.int(1, 2), d.pick(0, 3)
    heads = kv_heads * d.int(1, 3)
    attrs = {"is_causal": d.int(0, 1), "scale": d.maybe(0.3), "softcap": d.maybe(0.7)}
    shapes = [(heads, queries, size), (kv_heads, keys, size), (kv_heads, keys, value_size)]
    if d.int(0, 1):
        shapes = [(length, count * width) for count, length, width in shapes]
        attrs |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    mask = d.floats(*d.pick([], [batch, 1], [batch, heads]), queries, past + keys)
    mask[..., 0] = 1
    # The reference makes NaN of a boolean mask that is also causal.
    mask = d.pick(None, mask, mask if attrs["is_causal"] else mask > 0)
    inputs = [*(d.floats(batch, *shape) for shape in shapes), mask]
    if past:
        inputs += [d.floats(batch, kv_heads, past, width) for width in (size, value_size)]
    return use("Attention", *inputs, results=3 if past else 1, **attrs)


@kind(23)
def rotary_embedding(d):
    batch, length, heads, half = d.list(4, 1, 3)
    size, packed = 2 * half + d.pick(0, 2), d.int(0, 1)
    x = d.floats(batch, length, heads * size) if packed else d.floats(batch, heads, length, size)
    positions = d.maybe(d.indices(0, 8, batch, length))
    caches = [d.floats(*([batch, length] if positions is None else [9]), half) for _ in range(2)]
    attrs = {"interleaved": d.int(0, 1), "num_heads": heads, "rotary_embedding_dim": 2 * half}
    return use("RotaryEmbedding", x, *caches, positions, **attrs)


@kind(27, peer="reference")
def linear_attention(d):
    batch, length, kv_heads, sharing, size, value_size = d.list(6, 1, 3)
    rule = d.pick("linear", "gated", "delta", "gated_delta")
    inputs = [d.floats(batch, length, kv_heads * width) for width in (sharing * size, size, value_size)]
    inputs.append(d.maybe(d.floats(batch, kv_heads, size, value_size)))
    inputs.append(d.floats(batch, length, kv_heads * d.pick(1, size), high=0) if "gated" in rule else None)
    inputs.append(d.floats(batch, length, d.pick(1, kv_heads), low=0) if "delta" in rule else None)
    attrs = {"q_num_heads": kv_heads * sharing, "kv_num_heads": kv_heads, "scale": d.maybe(0.3)}
    return use("LinearAttention", *inputs, results=2, update_rule=rule, **attrs)


@kind(17, 20, peer="reference")
def dft(d):
    """Lengths that are taken in one product, in stages, and as a convolution."""
    shape, axis = d.list(2, 1, 3), d.int(0, 2)
    shape.insert(axis, d.pick(2, 7, 16, 513, 521, 1024, 1042))
    inverse, onesided = d.list(2, 0, 1)
    x = d.floats(*shape, 1 + inverse if onesided else d.int(1, 2))
    length = d.maybe(scalar(shape[axis] + d.int(-1, 4)))
    if d.opset < 20:
        return use("DFT", x, length, axis=axis, inverse=inverse, onesided=onesided)
    return use("DFT", x, length, scalar(d.pick(axis, axis - 4)), inverse=inverse, onesided=onesided)


@kind(17, peer="reference")
def stft(d):
    n = d.pick(8, 15, 400, 1024)
    window = d.maybe(d.floats(n))
    length = scalar(n) if window is None else d.maybe(scalar(n))
    return use(
        "STFT", d.floats(2, n + d.int(0, 40), 1), scalar(d.int(3, 20)), window, length, onesided=d.int(0, 1)
    )


@kind(17)
def windows_and_mel(d):
    if op := d.pick("HannWindow", "HammingWindow", "BlackmanWindow", None, None):
        return use(op, scalar(d.int(2, 40)), periodic=d.int(0, 1))
    edges = (scalar(hertz, np.float32) for hertz in (d.int(0, 300), d.int(3000, 7900)))
    return use("MelWeightMatrix", scalar(d.int(4, 80)), scalar(d.pick(64, 400, 512)), scalar(16000), *edges)


def quantization(d, shape, dtype):
    """A scale, a zero point and attributes: for the whole tensor, along an axis, or by blocks."""
    how, axis = d.int(0, (d.opset >= 13) + (d.opset >= 21)), d.int(-3, 2)
    blocks = list(shape)
    blocks[axis] = math.ceil(shape[axis] / 2)
    own, attrs = [([], {}), ([shape[axis]], {"axis": axis}), (blocks, {"axis": axis, "block_size": 2})][how]
    return d.floats(*own, low=0.004, high=0.1), d.integers(dtype, *own), attrs


@kind(10, 13, 21)
def quantize_and_dequantize(d):
    shape, dtype = (
        d.list(3, 3, 5),
        d.pick(*(np.uint8, np.int8, np.uint16, np.int16)[: 4 if d.opset >= 21 else 2]),
    )
    scale, zero, attrs = quantization(d, shape, dtype)
    if d.int(0, 1):
        return use("QuantizeLinear", d.floats(*shape) * 3, d.weights(scale), d.maybe(zero), **attrs)
    return use("DequantizeLinear", d.integers(dtype, *shape), d.weights(scale), d.maybe(zero), **attrs)


@kind(11)
def dynamic_quantize(d):
    x = (d.floats(*d.list(d.int(1, 3), 1, 5)) + d.pick(0, 2, -2)) * d.pick(1, 30, 0)
    return use("DynamicQuantizeLinear", x, results=3)


def extreme_bytes(d, dtype, *shape):
    """Near one end of the type, so that their sums go far beyond what float32 holds exactly."""
    near = d.indices(0, 6, *shape)
    return (255 - near if dtype == np.uint8 else near - 128).astype(dtype)


@kind(10, peer="reference")
def matmul_integer(d):
    a_type, b_type = (d.pick(np.uint8, np.int8) for _ in range(2))
    depth, columns = d.pick(5, 256, 700, 3001), d.int(1, 4)
    a = extreme_bytes(d, a_type, *d.pick([], [3], [2, 3]), depth)
    b = extreme_bytes(d, b_type, *d.pick([], [2]), depth, columns)
    zeros = d.maybe(d.integers(a_type)), d.maybe(d.weights(d.integers(b_type, *d.pick([], [columns]))))
    return use("MatMulInteger", a, d.weights(b), *zeros)


@kind(10)
def conv_integer(d):
    axes, groups, depth = d.int(1, 2), d.int(1, 2), d.pick(2, 150)
    window = d.window(axes)
    x = extreme_bytes(d, np.uint8, 2, groups * depth, *d.list(axes, 7, 8))
    w = extreme_bytes(d, np.uint8, groups * 2, depth, *window["kernel_shape"])
    zeros = (d.maybe(d.integers(np.uint8)) for _ in range(2))
    return use("ConvInteger", x, d.weights(w), *zeros, group=groups, **window)


@kind(10)
def qlinear(d):
    def side(shape, own=()):
        return (
            d.integers(np.uint8, *shape),
            d.floats(*own, low=0.01, high=0.05),
            np.full(own, d.int(100, 150), np.uint8),
        )

    result = np.array(0.3, np.float32), np.array(d.int(90, 160), np.uint8)
    if d.int(0, 1):
        return use("QLinearMatMul", *side([2, 3, 9]), *side([9, 4], d.pick([], [4])), *result)
    window, bias = d.window(2), d.maybe(d.indices(-9000, 9000, 4).astype(np.int32))
    weights = side([4, 3, *window["kernel_shape"]], d.pick([], [4]))
    return use("QLinearConv", *side([2, 6, 7, 7]), *weights, *result, bias, group=2, **window)


@kind(12, 13)
def losses(d):
    classes, samples = d.int(3, 5), [6, *d.list(d.int(0, 2), 1, 3)]
    targets, ignored = d.indices(0, classes - 1, *samples), d.pick(None, 1, -100)
    targets[:2] = np.reshape([ignored or 0, 2], [2] + [1] * (targets.ndim - 1))
    inputs = d.floats(6, classes, *samples[1:]), targets, d.maybe(d.floats(classes, low=0.1))
    op, results = d.pick(("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2))
    return use(op, *inputs, results=results, reduction=d.pick("none", "sum", "mean"), ignore_index=ignored)


@kind(11, 13)
def normalizations(d):
    x = np.round(d.floats(*d.list(4, 2, 3)) * 4)
    return d.pick(
        use("Hardmax", x, axis=d.maybe(d.int(-4, 3))),
        use("LpNormalization", x, axis=d.maybe(d.int(-4, 3)), p=d.int(1, 2)),
        use("MeanVarianceNormalization", x + d.floats(*x.shape), axes=d.maybe([1, 2, 3])),
    )


@kind(15)
def batch_normalization_in_training(d):
    inputs = d.floats(4, 3, *d.list(d.int(0, 2), 1, 3)), *(d.floats(3, low=0.1) for _ in range(4))
    return use("BatchNormalization", *inputs, results=3, momentum=d.maybe(0.7), training_mode=1)


@kind(11)
def determinant(d):
    n = d.int(1, 7)
    x = d.floats(*d.list(d.int(0, 2), 1, 3), n, n)
    return use("Det", np.where(abs(x) < d.pick(0, 0.2), 0, x))


@kind(24)
def rearrangements(d):
    x, time_axis, axis = d.floats(*d.list(3, 3, 6)), d.int(0, 1), d.int(1, 2)
    lengths = d.indices(1, x.shape[time_axis], x.shape[1 - time_axis])
    mode = d.pick("linear", "circular")
    starts = d.indices(0, x.shape[axis] - 2 if mode == "linear" else 20, len(x))
    return d.pick(
        use("ReverseSequence", x, lengths, time_axis=time_axis, batch_axis=1 - time_axis),
        use("CenterCropPad", x, ints(*d.list(2, 1, 9)), axes=[-1, time_axis]),
        use("TensorScatter", x, x.take([0, 1], axis) + 5, d.maybe(starts), axis=axis, mode=mode),
    )


@kind(9)
def tf_idf(d):
    grams = [(1,), (3,), (0, 1), (2, 2), (3, 0), (1, 2, 3), (0, 0, 1)]
    gap = d.pick(1, 7, -1, 10**9)  # Small tokens are looked up in a table, and others are searched for.
    attrs = {"pool_int64s": [token * gap for gram in grams for token in gram], "ngram_counts": [0, 2, 8]}
    attrs |= {"ngram_indexes": d.rng.permutation(7).tolist(), "weights": d.maybe(d.floats(7).tolist())}
    attrs |= {
        "min_gram_length": d.int(1, 2),
        "max_gram_length": d.int(2, 3),
        "max_skip_count": d.pick(0, 1, 50),
    }
    tokens = d.indices(-1, 4, *d.pick([], [3]), d.int(1, 40)) * gap
    return use("TfIdfVectorizer", tokens, mode=d.pick("TF", "IDF", "TFIDF"), **attrs)


@kind(26, peer="reference")
def bit_cast(d):
    real, whole = d.pick((np.float16, np.int16), (np.float32, np.uint32), (np.float64, np.int64))
    limits = np.finfo(real)
    edges = [0, 1, 2, np.inf, limits.max, limits.tiny, limits.smallest_subnormal, 1 - limits.epsneg]
    x = np.concatenate([d.integers(whole, 2000).view(real), real(edges), -real(edges)])
    x, dtype = d.pick((x, whole), (x.view(whole), real))
    return use("BitCast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
