"""Export a model with one of PyTorch's two exporters.

Usage: python -m bench.zoo.export EXPORTER NAME FILE
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import torchvision
import transformers

from bench.checkout import DOWNLOADS
from bench.models import vision

Tensors = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Example:
    """An input to trace with. Its symbolic sizes differ from 1 and each other, or they would be fixed."""

    value: torch.Tensor
    symbols: dict[int, str]


class Export(torch.nn.Module):
    """A model behind positional inputs and outputs, which are all that an ONNX graph has."""

    def __init__(
        self,
        model: torch.nn.Module,
        call: Callable[..., Tensors],
        inputs: dict[str, Example],
        outputs: list[str],
    ) -> None:
        super().__init__()
        self.model, self.call, self.inputs, self.outputs = model, call, inputs, outputs

    def forward(self, *inputs: torch.Tensor) -> Tensors:
        return self.call(self.model, *inputs)


def pretrained(kind: Any, repository: str, **options: str) -> Any:
    return kind.from_pretrained(repository, cache_dir=DOWNLOADS, **options)


def images() -> Example:
    return Example(torch.randn(2, 3, 224, 224), {0: "batch"})


def tokens(length: int, symbol: str = "sequence") -> Example:
    return Example(torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: symbol})


def padded(length: int, symbol: str = "sequence") -> Example:
    """A mask with a zero in it: given only ones, transformers leaves the mask out of the trace."""
    mask = tokens(length, symbol)
    mask.value[1, -1] = 0
    return mask


def classifier(model: torch.nn.Module) -> Export:
    return Export(model, lambda model, x: (model(x),), {"pixel_values": images()}, ["logits"])


def resnet(name: str) -> Export:
    model = torchvision.models.get_model(name)
    weights = huggingface_hub.hf_hub_download(
        f"timm/{name}.a1_in1k", "model.safetensors", cache_dir=DOWNLOADS
    )
    model.load_state_dict(safetensors.torch.load_file(weights))
    return classifier(model)


def vit() -> Export:
    model = pretrained(transformers.ViTForImageClassification, "google/vit-base-patch16-224")
    return Export(model, lambda model, x: (model(x).logits,), {"pixel_values": images()}, ["logits"])


def detr() -> Export:
    def call(model: Any, x: torch.Tensor) -> Tensors:
        found = model(x)
        return found.logits, found.pred_boxes

    model = pretrained(transformers.DetrForObjectDetection, "facebook/detr-resnet-50")
    example = Example(torch.randn(2, 3, 160, 224), {0: "batch", 2: "height", 3: "width"})
    return Export(model, call, {"pixel_values": example}, ["logits", "pred_boxes"])


def bert() -> Export:
    return Export(
        pretrained(transformers.BertModel, "google-bert/bert-base-uncased"),
        lambda model, *inputs: model(*inputs).to_tuple(),
        {"input_ids": tokens(9), "attention_mask": padded(9), "token_type_ids": tokens(9)},
        ["last_hidden_state", "pooler_output"],
    )


def distilgpt2() -> Export:
    return Export(
        pretrained(transformers.GPT2LMHeadModel, "distilbert/distilgpt2"),
        lambda model, ids, mask: (model(ids, attention_mask=mask, use_cache=False).logits,),
        {"input_ids": tokens(9), "attention_mask": padded(9)},
        ["logits"],
    )


def distilgpt2_with_past() -> Export:
    def call(model: Any, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Tensors:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    model = pretrained(transformers.GPT2LMHeadModel, "distilbert/distilgpt2")
    parts = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    past = {
        f"past_key_values.{part}": Example(torch.randn(2, 12, 5, 64), {0: "batch", 2: "past"})
        for part in parts
    }
    inputs = {"input_ids": tokens(3), "attention_mask": padded(8, "past + sequence")} | past
    return Export(model, call, inputs, ["logits", *(f"present.{part}" for part in parts)])


def t5() -> Export:
    def call(model: Any, ids: torch.Tensor, mask: torch.Tensor, decoded: torch.Tensor) -> Tensors:
        return (model(ids, attention_mask=mask, decoder_input_ids=decoded, use_cache=False).logits,)

    # The dynamo exporter fails on T5's fused attention.
    model = pretrained(
        transformers.T5ForConditionalGeneration, "google-t5/t5-small", attn_implementation="eager"
    )
    inputs = {"input_ids": tokens(9), "attention_mask": padded(9), "decoder_input_ids": tokens(5, "decoded")}
    return Export(model, call, inputs, ["logits"])


EXPORTS: dict[str, Callable[[], Export]] = {
    "resnet18": lambda: resnet("resnet18"),
    "resnet50": lambda: resnet("resnet50"),
    "mobilenetv2": lambda: classifier(vision("mobilenet_v2")[0]),
    "googlenet": lambda: classifier(vision("googlenet", aux_logits=False, init_weights=False)[0]),
    "vit": vit,
    "detr": detr,
    "bert": bert,
    "distilgpt2": distilgpt2,
    "distilgpt2-past": distilgpt2_with_past,
    "t5-small": t5,
}


def write(export: Export, exporter: str, path: str) -> None:
    symbols = {name: example.symbols for name, example in export.inputs.items()}
    options: dict[str, object] = {"dynamo": False, "opset_version": 17, "dynamic_axes": symbols}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(symbols.values()),)}
    values = tuple(example.value for example in export.inputs.values())
    torch.onnx.export(
        export.eval(), values, path, input_names=list(symbols), output_names=export.outputs, **options
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    write(EXPORTS[sys.argv[2]](), sys.argv[1], sys.argv[3])
