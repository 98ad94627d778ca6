"""Export a model that has no target, as NAME.onnx and NAME.in.npz: other architectures and other shapes.

Usage: python -m bench.architectures DIR NAME
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from bench import models
from bench.models import Case, LastHidden, encoder, vision


def resized(name: str, side: int) -> Case:
    return vision(name)[0], {"image": torch.randn(1, 3, side, side)}


def minilm(length: int) -> Case:
    ids = torch.randint(0, 30_000, (1, length))
    return encoder(6, 384)[0], {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


class Decoder(LastHidden):
    """Without a mask, the model looks for packed sequences with an operator that cannot be exported."""

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=inputs[0], attention_mask=inputs[1]).last_hidden_state


def gpt2(layers: int, length: int) -> Case:
    config = transformers.GPT2Config(n_layer=layers, use_cache=False, attn_implementation="eager")
    ids = torch.randint(0, config.vocab_size, (1, length))
    return Decoder(transformers.GPT2Model(config)), {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


ARCHITECTURES: dict[str, Callable[[], Case]] = {
    "vgg11": lambda: vision("vgg11"),
    "squeezenet": lambda: vision("squeezenet1_1"),
    "densenet121": lambda: vision("densenet121"),
    "efficientnet-b0": lambda: vision("efficientnet_b0"),
    "convnext-tiny": lambda: vision("convnext_tiny"),
    "resnext50": lambda: vision("resnext50_32x4d"),
    "gpt2-blocks": lambda: gpt2(2, 256),
    "resnet18-96": lambda: resized("resnet18", 96),
    "resnet18-400": lambda: resized("resnet18", 400),
    "minilm-24": lambda: minilm(24),
    "minilm-384": lambda: minilm(384),
}

if __name__ == "__main__":
    models.MODELS.update(ARCHITECTURES)
    models.export(Path(sys.argv[1]), sys.argv[2])
