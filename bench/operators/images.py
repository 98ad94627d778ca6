"""The cases of the operators that slide windows over images, or sample them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.operators.case import Case, Cases, Data, case, index, w, x
from bench.operators.elements import ONE_STEP


def convolution(data: Data, filters: int, size: int, stride: int = 1, **more: Any) -> Case:
    """Returns a Conv that is padded to keep its size, apart from the stride."""
    axes = len(data.shape) - 2
    weights = w(filters, data.shape[1] // more.get("group", 1), *[size] * axes).of(data.dtype)
    pads = [size // 2 * more.get("dilations", [1])[0]] * 2 * axes
    strides = {"strides": [stride] * axes} if stride > 1 else {}
    return case("Conv", data, weights, w(filters).of(data.dtype), pads=pads, **strides, **more)


def convolutions(n: int) -> Cases:
    image, photo, deep = x(n, 64, 56, 56), x(n, 3, 224, 224), x(n, 256, 14, 14)
    yield convolution(photo, 64, 7, 2)
    yield convolution(photo, 32, 3, 2)
    yield case("Conv", photo, w(192, 3, 16, 16), strides=[16, 16])
    yield from (convolution(data, data.shape[1], 3) for data in (image, deep, x(n, 16, 112, 112)))
    yield convolution(image, 128, 3, 2)
    yield convolution(image, 256, 1)
    yield convolution(deep, 1024, 1)
    yield convolution(x(n, 576, 1, 1), 144, 1)
    yield convolution(deep, 256, 3, dilations=[2, 2])
    yield convolution(x(n, 32, 112, 112), 3, 3)
    yield convolution(x(n, 32, 112, 112), 1, 1)
    yield convolution(x(n, 1, 480, 640), 1, 5)
    yield convolution(x(n, 1, 240, 320), 8, 3)
    yield convolution(photo, 3, 5, group=3)
    yield convolution(image, 64, 3, group=64)
    yield convolution(image, 64, 3, 2, group=64)
    yield convolution(deep, 256, 7, group=256)
    yield convolution(image, 128, 3, group=64)
    yield convolution(x(n, 128, 28, 28), 128, 3, group=32)
    yield convolution(x(n, 80, 1000), 384, 3)
    yield convolution(x(n, 1, 16_000), 512, 10, 5)
    yield convolution(x(n, 256, 500), 256, 31, group=256)
    yield convolution(x(n, 16, 16, 32, 32), 16, 3)
    yield convolution(x(n, 32, 28, 28).of("float16"), 64, 3)
    yield case("Conv", x(n, 64, 28, 28), x(64, 64, 3, 3)).but(note="weights vary")
    yield convolution(image, 64, 1).but(op="com.microsoft.FusedConv", attributes={"activation": "Relu"})
    yield case("CausalConvWithState", x(n, 512, 256), w(512, 1, 4)).but(opset=27, results=2)
    yield case("ConvTranspose", x(n, 128, 28, 28), w(128, 64, 2, 2), strides=[2, 2])
    yield case("ConvTranspose", x(n, 128, 16, 16), w(128, 64, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield case("ConvTranspose", x(n, 64, 32, 32), w(64, 3, 3, 3), strides=[2, 2], pads=[1] * 4)
    yield case("ConvTranspose", x(n, 128, 200), w(128, 64, 16), strides=[8], pads=[4, 4])
    yield case("ConvTranspose", x(n, 21, 32, 32), w(21, 1, 8, 8), strides=[4, 4], group=21)
    yield case("DeformConv", x(n, 64, 28, 28), w(64, 64, 3, 3), x(n, 18, 26, 26))
    codes, weights, zero = (
        x(n, 64, 28, 28).of("uint8"),
        w(64, 64, 3, 3).of("int8").within(-60, 60),
        np.uint8(50),
    )
    yield case("ConvInteger", codes, weights.of("uint8").within(0, 120), zero)
    for filters, group in ((weights, 1), (w(64, 1, 3, 3).of("int8").within(-60, 60), 64)):
        given = codes, 0.02, zero, filters, 0.01, np.int8(0), 0.2, zero
        yield case("QLinearConv", *given, group=group).but(slack=ONE_STEP)


def pools(n: int) -> Cases:
    image = x(n, 64, 56, 56)
    ways = [(x(n, 64, 112, 112), 3, 2, 1), (image, 2, 2, 0), (x(n, 256, 20, 20), 5, 1, 2), (image, 3, 1, 1)]
    ways += [(x(n, 3, 224, 224), 2, 2, 0), (x(n, 1, 480, 640), 9, 1, 4), (x(n, 128, 2000), 4, 4, 0)]
    ways += [(x(n, 16, 16, 32, 32), 2, 2, 0), (x(n, 512, 14, 14), 7, 7, 0)]
    ways += [(x(n, 16, 16_000), 400, 400, 0), (x(n, 4, 16_000), 400, 160, 0), (x(32 * n, 128, 7, 7), 3, 2, 1)]
    for op in ("MaxPool", "AveragePool"):
        for data, size, stride, pad in ways:
            axes = len(data.shape) - 2
            yield case(op, data, kernel_shape=[size] * axes, strides=[stride] * axes, pads=[pad] * 2 * axes)
    halving: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield case("MaxPool", image.of("uint8"), **halving)
    yield case("MaxPool", image, **halving).but(results=2, note="with indices")
    yield case("MaxPool", x(n, 1, 120, 160), kernel_shape=[9, 9]).but(results=2, note="with indices")
    yield case("LpPool", image, **halving)
    corners = index(0, n, 64, 28, 28).made_by(lambda _: np.arange(n * 64 * 56 * 56).reshape(-1, 56)[::2, ::2])
    yield case("MaxUnpool", x(n, 64, 28, 28), corners, **halving)
    yield case("Col2Im", x(n, 32 * 9, 784), [28, 28], [3, 3], pads=[1] * 4)


def resizes(n: int) -> Cases:
    features, photo = x(n, 64, 40, 40), x(n, 3, 480, 640)
    for mode in ("nearest", "linear", "cubic"):
        yield case("Resize", features, None, [1.0, 1, 2, 2], mode=mode).but(note="doubled")
        yield case("Resize", photo, None, None, [n, 3, 224, 224], mode=mode).but(note="to 224", sparse=True)
        yield case("Resize", x(n, 1, 64, 64), None, None, [n, 1, 512, 512], mode=mode).but(note="to 512")
    smaller = None, None, [n, 3, 224, 224]
    yield case("Resize", photo, *smaller, mode="linear", antialias=1).but(note="to 224")
    pixels = x(n, 480, 640, 3).of("uint8"), None, None, [n, 224, 224, 3]
    yield case("Resize", *pixels, mode="linear").but(note="to 224", sparse=True, slack=ONE_STEP)
    yield case("Resize", x(n, 21, 28, 28), None, [1.0, 1, 8, 8], mode="linear").but(note="eightfold")
    yield case("Resize", x(n, 128, 500), None, [1.0, 1, 4], mode="nearest").but(note="fourfold")
    yield case("Resize", x(32 * n, 64, 8, 8), None, [1.0, 1, 0.5, 0.5], mode="linear").but(note="halved")
    yield case("Upsample", features, [1.0, 1, 2, 2]).but(opset=9)
    for data, side in ((x(n, 64, 40, 40), 40), (x(n, 3, 224, 224), 224)):
        grid = x(n, side, side, 2).within(-1.05, 1.05)
        yield from (case("GridSample", data, grid, mode=mode) for mode in ("linear", "nearest"))
    yield case("GridSample", x(n, 8, 64, 64), x(n, 64, 64, 2).within(-1, 1), mode="cubic")
    yield case("GridSample", x(n, 64, 100, 100), x(n, 1, 100, 2).within(-1, 1)).but(sparse=True)
    yield case("AffineGrid", x(n, 2, 3), [n, 3, 256, 256])


def boxes(count: int, side: float, largest: float) -> Data:
    """Returns the corners of boxes in a square."""

    def make(rng: np.random.Generator) -> NDArray[Any]:
        sizes = rng.uniform(largest / 8, largest, (count, 2))
        low = rng.uniform(0, side - sizes)
        return np.hstack([low, low + sizes])

    return x(count, 4).made_by(make)


def regions(n: int) -> Cases:
    features, count = x(1, 256, 50, 50), 100 * n
    bins: dict[str, Any] = {"output_height": 7, "output_width": 7}
    given = features, boxes(count, 50, 25), index(1, count)
    yield from (case("RoiAlign", *given, **bins, sampling_ratio=ratio) for ratio in (2, 0))
    yield case("RoiAlign", *given, **bins, sampling_ratio=2, mode="max")
    uneven = x(3 * count, 4).made_by(lambda _: np.tile([[1, 1, 300, 198]] + [[1, 1, 9, 9]] * 299, (n, 1)))
    yield case("RoiAlign", x(1, 64, 200, 304), uneven, index(1, 3 * count), **bins).but(note="one large box")
    yield case(
        "RoiAlign",
        x(1, 1, 200, 200),
        boxes(count, 200, 100),
        index(1, count),
        output_height=28,
        output_width=28,
    )
    few = x(n, 64, 200, 200), boxes(5 * n, 200, 20), index(n, 5 * n)
    yield case("RoiAlign", *few, **bins, sampling_ratio=2).but(sparse=True)
    numbered = x(count, 5).made_by(lambda rng: np.pad(boxes(count, 50, 25).make(rng), ((0, 0), (1, 0))))
    yield case("MaxRoiPool", features, numbered, pooled_shape=[7, 7])
    for classes, candidates, most, least in (
        (1, 2000, 1000, 0.0),
        (80, 8400, 100, 0.99),
        (1, 8400, 300, 0.5),
    ):
        corners = x(n, candidates, 4).made_by(boxes(n * candidates, 640, 200).make)
        scores = x(n, classes, candidates).within(0, 1)
        yield case("NonMaxSuppression", corners, scores, [most], [0.5], [least]).but(note=f"keeps {most}")
