"""Seeded data and weights that show up a rounding error which an ordinary tensor would hide."""

import numpy as np


def blocks(rng, shape, side):
    """Random numbers that are the same in all channels, and over squares of this side."""
    coarse = rng.random((shape[0], 1, *(-(-size // side) for size in shape[2:])))
    for axis in range(2, len(shape)):
        coarse = coarse.repeat(side, axis).take(range(shape[axis]), axis)
    return np.broadcast_to(coarse, shape)


def with_outliers(rng, shape, in_channels):
    """Their sizes run from the harmless to 1e30, so that some lie on either side of any threshold."""
    x = rng.normal(size=shape)
    places = (blocks(rng, shape, 1) < 0.03) & in_channels
    return np.where(places, x * 10 ** (30 * blocks(rng, shape, 1) ** 3), x)


def channel_numbers(shape):
    return np.arange(shape[1]).reshape(-1, *[1] * (len(shape) - 2))


DATA = {
    "rectified": lambda rng, shape: rng.normal(size=shape).clip(0),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 10 ** rng.uniform(-3, -1)),
    "masked": lambda rng, shape: rng.normal(size=shape) * (blocks(rng, shape, 5) < 0.6),
    "mask": lambda rng, shape: blocks(rng, shape, 3) < 0.5,
    "constant": lambda rng, shape: np.full(shape, rng.uniform(0.1, 2000)),
    "offset": lambda rng, shape: rng.normal(size=shape) + 10 ** rng.uniform(2, 6),
    "plateaus": lambda rng, shape: rng.normal(size=shape) + 10 ** (8 * blocks(rng, shape, 7) - 3),
    "steps": lambda rng, shape: np.where(blocks(rng, shape, 5) < 0.4, 2 ** rng.uniform(0, 7), 1.37),
    "outlying pixels": lambda rng, shape: with_outliers(rng, shape, True),
    "outliers in one channel": lambda rng, shape: with_outliers(rng, shape, channel_numbers(shape) == 1),
    "heavy tails": lambda rng, shape: (
        rng.normal(size=shape) * np.exp(rng.normal(0, rng.uniform(1, 4), shape))
    ),
    "tiny and masked": lambda rng, shape: rng.normal(0, 1e-25, shape) * (blocks(rng, shape, 4) < 0.6),
    "whole": lambda rng, shape: rng.integers(-9, 10, shape),
}


def ordinary_weights(rng, shape):
    return rng.normal(0, 0.05, shape)


def centre_heavy(rng, shape):
    w = ordinary_weights(rng, shape)
    w[..., shape[-2] // 2, shape[-1] // 2] *= 300
    return w


WEIGHTS = {
    "ordinary": ordinary_weights,
    "equal sizes": lambda rng, shape: rng.choice([-1, 1], shape) * rng.uniform(0.36, 0.38, shape),
    "positive": lambda rng, shape: rng.uniform(0.1, 0.9, shape),
    "whole": lambda rng, shape: rng.integers(1, 20, shape) * rng.choice([-1, 1], shape),
    "sixty-fourths": lambda rng, shape: (2 * rng.integers(-20, 20, shape) + 1) / 64,
    "zero at a tap": lambda rng, shape: ordinary_weights(rng, shape) * (np.arange(shape[-1]) > 0),
    "one channel": lambda rng, shape: ordinary_weights(rng, shape) * (channel_numbers(shape) == 0),
    "centre-heavy": centre_heavy,
    "tiny": lambda rng, shape: rng.normal(0, 1e-12, shape),
    "zero": lambda _, shape: np.zeros(shape),
}


def mixed_weights(rng, shape):
    """Ordinary filters, but for one of each kind of WEIGHTS. That of kind K is filter 2K + 1."""
    w = ordinary_weights(rng, shape)
    for k, make in enumerate(WEIGHTS.values()):
        w[2 * k + 1] = make(rng, (1, *shape[1:]))[0]
    return w


def every_kind_of_data(rng, shape):
    """A float32 batch that has one entry of this shape for each kind of DATA."""
    return np.concatenate([make(rng, (1, *shape)) for make in DATA.values()]).astype(np.float32)
