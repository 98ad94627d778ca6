"""The cases of the operators that move elements, or combine them along axes."""

import numpy as np

from bench.operators.case import Cases, Data, case, index, w, x

OTHER_REDUCTIONS = "ReduceMin ReduceProd ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp"


def distinct(*shape: int) -> Data:
    """Returns indices that are a permutation along the last axis."""
    return index(0, *shape).made_by(lambda rng: rng.random(shape).argsort())


def moves(n: int) -> Cases:
    image, photo, tokens = x(n, 64, 56, 56), x(n, 3, 224, 224), x(1, 256 * n, 768)
    orders = [(image, [0, 2, 3, 1]), (x(n, 56, 56, 64), [0, 3, 1, 2]), (photo, [0, 2, 3, 1])]
    orders += [(x(n, 224, 224, 3), [0, 3, 1, 2]), (x(n, 480, 640, 3).of("uint8"), [0, 3, 1, 2])]
    orders += [(x(n, 256, 12, 64), [0, 2, 1, 3]), (x(n, 256, 12, 64), [0, 2, 3, 1])]
    orders += [(x(512 * n, 512).of(dtype), [1, 0]) for dtype in ("float32", "float16", "int64", "uint8")]
    orders += [(x(n, 2, 116, 28, 28), [0, 2, 1, 3, 4]), (x(n, 84, 8400), [0, 2, 1])]
    orders += [(x(n, 8, 7, 8, 7, 96), [0, 1, 3, 2, 4, 5]), (x(n, 3, 14, 16, 14, 16), [0, 2, 4, 3, 5, 1])]
    yield from (case("Transpose", data, perm=order) for data, order in orders)
    yield from (case("Concat", image, image, axis=axis) for axis in (0, 1, 3))
    yield case("Concat", x(n, 12, 256, 64), x(n, 12, 1, 64), axis=2)
    yield case("Concat", *[x(50_000 * n, 1)] * 4, axis=1)
    yield case("Concat", *[x(25_000 * n, 2)] * 2, axis=1)
    yield case("Split", image, axis=1, num_outputs=2).but(results=2)
    yield case("Split", tokens, axis=2, num_outputs=3).but(results=3)
    yield case("Split", x(50_000 * n, 4), axis=1, num_outputs=4).but(results=4)
    slices = {
        "channels 0:32": (image, [0], [32], [1]),
        "a crop": (photo, [16, 16], [208, 208], [2, 3]),
        "every second pixel": (x(n, 3, 640, 640), [0, 0], [640, 640], [2, 3], [2, 2]),
        "mirrored": (photo, [-1], [-1000], [3], [-1]),
        "columns 0:4": (x(25_000 * n, 85), [0], [4], [1]),
    }
    yield from (case("Slice", *given).but(note=note, sparse=True) for note, given in slices.items())
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield from (case("Pad", data, [0, 0, 2, 2] * 2, mode=mode) for data in (image, photo))
    yield case("Pad", x(n, 80, 3000), [0, 0, 7] * 2, mode="reflect")
    yield case("CenterCropPad", photo, [192, 256], axes=[2, 3])
    yield case("Tile", x(n, 64, 28, 28), [1, 1, 2, 2])
    yield case("Tile", x(25_000 * n, 2), [1, 4])
    yield case("Tile", x(8 * n, 8, 8, 8), [3] * 4)
    yield case("Expand", x(n, 1, 1, 256), [n, 12, 256, 256])
    yield case("Expand", x(50_000 * n, 1), [50_000 * n, 4])
    yield case("Expand", x(n, 3, 1, 256, 64), [n, 3, 4, 256, 64])
    yield from (case("DepthToSpace", image, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield case("DepthToSpace", x(n, 27, 96, 96), blocksize=3, mode="CRD")
    yield case("SpaceToDepth", photo, blocksize=2)
    yield case("Trilu", x(n, 512, 512), upper=0)
    yield case("ReverseSequence", x(100, 8 * n, 256), index(100, 8 * n).within(1, 101))
    yield case("OneHot", index(1000, 200 * n), 1000, [0.0, 1.0])
    yield case("OneHot", index(4, 50_000 * n), 4, [0.0, 1.0])


def indexing(n: int) -> Cases:
    image, tokens, flat = x(n, 64, 56, 56), x(1, 256 * n, 768), x(200_000 * n)
    reading = [
        case("Gather", w(8000, 384), index(8000, 1, 512 * n)),
        case("Gather", w(10_000, 16), index(10_000, 256 * n, 26)),
        case("Gather", x(50_000, 4), index(50_000, 20_000 * n)),
        case("Gather", x(200_000), index(200_000, 100_000 * n)),
        case("Gather", image, index(64, 32), axis=1),
        case("Gather", image, index(56, 56), axis=3),
        case("Gather", x(50_000 * n, 4), 2, axis=1),
        case("Gather", x(240 * n, 320, 3).of("uint8"), [2, 1, 0], axis=2),
        case("GatherElements", x(256 * n, 768), index(768, 256 * n, 768), axis=1),
        case("GatherElements", tokens, index(256, 1, 128 * n, 768), axis=1),
        case("GatherND", x(64, 64, 256), index(64, 1000 * n, 2)),
        case("GatherND", x(500, 400), index(400, 50_000 * n, 2)),
        case("ai.onnx.ml.ArrayFeatureExtractor", x(2000 * n, 100), index(100, 50)),
    ]
    codes, scales = w(8000, 192).of("uint8"), w(8000, 12)
    reading += [
        case("com.microsoft.GatherBlockQuantized", codes, index(8000, 512 * n), scales, block_size=32)
    ]
    yield from (each.but(sparse=True) for each in reading)
    rows = x(256 * n, 768)
    yield case("ScatterElements", rows, distinct(256 * n, 768), rows, axis=1)
    yield case("Scatter", rows, distinct(256 * n, 768), rows, axis=1).but(opset=10)
    edges = x(3000 * n, 64)
    yield case("ScatterElements", x(1000, 64), index(1000, *edges.shape), edges, reduction="add")
    some = index(0, 128 * n, 1).made_by(lambda rng: rng.permutation(256 * n)[: 128 * n])
    yield case("ScatterND", rows, some, x(128 * n, 768))
    # ONNX Runtime's threads race if two updates meet.
    places = index(0, 50_000 * n, 1).made_by(lambda rng: rng.permutation(200_000 * n)[: 50_000 * n])
    yield case("ScatterND", flat, places, x(50_000 * n), reduction="max")
    yield case("TensorScatter", x(n, 8, 512, 64), x(n, 8, 1, 64), index(512, n)).but(opset=24)
    yield case("NonZero", flat.of("bool"))
    yield case("NonZero", x(500 * n, 400).of("bool").made_by(lambda rng: rng.random(200_000 * n) < 0.01))
    yield case("Compress", flat, flat.of("bool"))
    yield case("Compress", x(2500 * n, 85), x(2500 * n).of("bool"), axis=0)
    yield case("Unique", index(5000, 20_000 * n)).but(results=4)
    words = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    pool = {"ngram_indexes": range(1000), "pool_int64s": range(1000)}
    yield case("TfIdfVectorizer", index(2000, 64 * n, 200), mode="TF", **words, **pool)


def reductions(n: int) -> Cases:
    image, tokens, logits = x(n, 64, 56, 56), x(1, 256 * n, 768), x(n, 150_000)
    ways = [(tokens, [2]), (tokens, [1]), (image, [1]), (image, [2, 3]), (image, [0, 2, 3]), (logits, [0, 1])]
    ways += [(x(50_000 * n, 4), [1]), (x(50_000 * n, 4), [0]), (x(2500 * n, 80), [1])]
    for op in ("ReduceSum", "ReduceMax"):
        yield from (case(op, data, axes).but(note=f"over {axes}") for data, axes in ways)
    near_one = tokens.within(0.99, 1.01)
    for op in ("ReduceMean", *OTHER_REDUCTIONS.split()):
        yield from (case(op, near_one, axes).but(note=f"over {axes}") for axes in ([2], [1]))
    for dtype in ("float16", "float64", "int64"):
        typed = tokens.of(dtype).within(0, 10)
        yield from (case(op, typed, [2]).but(note="over [2]") for op in ("ReduceSum", "ReduceMax"))
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield from (case(op, data) for data in (image, x(n, 2048, 7, 7)))
    yield case("GlobalLpPool", image)
    choices = [(logits, 1), (x(n, 21, 128, 128), 1), (x(2500 * n, 80), 1), (x(50_000 * n, 4), 1)]
    yield from (case("ArgMax", data, axis=axis) for data, axis in choices)
    yield case("ArgMax", x(5000 * n, 20, 3), axis=1)
    yield case("ArgMin", x(256 * n, 1024), axis=1)
    yield case("ArgMax", x(256 * n, 1024).of("int32"), axis=1)
    yield case("Hardmax", x(256 * n, 1024))
    for data, axis in ((tokens, 2), (tokens, 1), (x(1, 200_000 * n).of("int64"), 1)):
        yield case("CumSum", data.within(0, 2), axis).but(note=f"along {axis}")
    yield case("CumProd", near_one, 2).but(opset=26)
    yield case("LogCumSumExp", tokens, axis=2).but(opset=29)
    tops = [(logits, 50, 1), (logits, 1, 1), (x(n, 120_000), 1000, 1), (x(256 * n, 1000), 5, 1)]
    tops += [(x(4096 * n, 8), 2, 1), (x(n, 8400), 8400, 1), (x(n, 21, 64, 64), 3, 1)]
    yield from (case("TopK", data, [k], axis=axis).but(results=2, note=f"k={k}") for data, k, axis in tops)
    yield case("TopK", logits.within(0, 0), [50]).but(results=2, note="of ties")


def normalizations(n: int) -> Cases:
    image, tokens, channels, width = x(n, 64, 56, 56), x(1, 256 * n, 768), w(64), w(768)
    rows = [(x(n, 12, 128, 128), -1), (x(n, 150_000), -1), (x(n, 21, 128, 128), 1), (x(50_000 * n, 2), -1)]
    rows += [(x(n, 16, 4, 2100), 1), (x(n, 192, 49, 49), -1), (x(5000 * n, 16), -1)]
    rows += [(x(n, 12, 128, 128).of(dtype), -1) for dtype in ("float16", "float64")]
    yield from (case("Softmax", data, axis=axis) for data, axis in rows)
    yield from (case("LogSoftmax", data, axis=axis) for data, axis in rows[:4])
    yield case("LayerNormalization", tokens, width, width)
    yield case("LayerNormalization", x(n, 3136, 96), w(96), w(96))
    yield case("LayerNormalization", x(10_000 * n, 16), w(16), w(16))
    yield case("LayerNormalization", tokens.of("float16"), width.of("float16"), width.of("float16"))
    yield from (
        case(op, tokens, width).but(opset=23) for op in ("RMSNormalization", "SimplifiedLayerNormalization")
    )
    yield case("com.microsoft.SkipLayerNormalization", tokens, tokens, width, width)
    yield case("com.microsoft.SkipSimplifiedLayerNormalization", tokens, tokens, width)
    embedded = index(4000, n, 256).of("int32"), None, w(4000, 768), w(256, 768), None, width, width
    yield case("com.microsoft.EmbedLayerNormalization", *embedded)
    for data in (image, x(n, 2048, 7, 7), x(1000 * n, 256)):
        each = w(data.shape[1])
        yield case("BatchNormalization", data, each, each, each, each.within(0.5, 2))
    yield case("InstanceNormalization", image, channels, channels)
    yield case("InstanceNormalization", x(n, 3, 224, 224), w(3), w(3))
    yield case("GroupNormalization", image, channels, channels, num_groups=32)
    yield from (case("LpNormalization", data, axis=axis) for data, axis in ((tokens, -1), (image, 1)))
    yield case("MeanVarianceNormalization", image)
    yield case("LRN", image, size=5)
    for op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"):
        yield case(op, x(256 * n, 1000), index(1000, 256 * n))
        yield case(op, x(n, 21, 128, 128), index(21, n, 128, 128))


def signals(n: int) -> Cases:
    yield case("DFT", x(100 * n, 512, 1), onesided=1)
    yield case("DFT", x(16 * n, 4096, 2))
    yield case("DFT", x(100 * n, 400, 2), inverse=1)
    # Unless the length is a power of two, ONNX Runtime's own results are up to 0.002 from numpy's.
    speech = case("STFT", x(1, 16_000 * n, 1), 160, np.hanning(400).astype(np.float32))
    yield speech.but(note="frames of 400", slack=0.01)
    yield case("STFT", x(1, 44_100 * n, 1), 512, np.hanning(2048).astype(np.float32)).but(
        note="frames of 2048"
    )
