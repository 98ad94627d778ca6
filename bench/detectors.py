"""Export a detector with its post-processing, as NAME.onnx and NAME.in.npz.

Usage: python -m bench.detectors DIR NAME

The weights are seeded. The last layers are scaled so that some boxes pass the thresholds, as in real use.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

CLASSES = 80
BINS = 16
"""YOLO gives each side of a box as a distribution over this many distances."""


def layer(channels: int, filters: int, size: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), nn.SiLU())


class SplitBlock(nn.Module):
    """Half of the channels go through bottlenecks, and every stage is kept for the last convolution."""

    def __init__(self, channels: int, filters: int, count: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = filters // 2, residual
        self.first, self.last = layer(channels, filters), layer((2 + count) * half, filters)
        self.stages = nn.ModuleList(
            nn.Sequential(layer(half, half, 3), layer(half, half, 3)) for _ in range(count)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for stage in self.stages:
            parts.append(parts[-1] + stage(parts[-1]) if self.residual else stage(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Pyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = layer(channels, channels // 2), layer(2 * channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


def head(channels: int, results: int) -> nn.Module:
    return nn.Sequential(
        layer(channels, results, 3), layer(results, results, 3), nn.Conv2d(results, results, 1)
    )


class Yolo(nn.Module):
    """It has the layers of YOLOv8's smallest size."""

    def __init__(self, side: int) -> None:
        super().__init__()

        def stage(channels: int, count: int) -> nn.Module:
            wide = 2 * channels
            return nn.Sequential(layer(channels, wide, 3, 2), SplitBlock(wide, wide, count, True))

        self.fine = nn.Sequential(layer(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.middle, self.coarse = stage(64, 2), nn.Sequential(stage(128, 1), Pyramid(256))
        self.up = nn.ModuleList([SplitBlock(384, 128), SplitBlock(192, 64)])
        self.shrink = nn.ModuleList([layer(64, 64, 3, 2), layer(128, 128, 3, 2)])
        self.down = nn.ModuleList([SplitBlock(192, 128), SplitBlock(384, 256)])
        self.sides = nn.ModuleList(head(channels, 4 * BINS) for channels in (64, 128, 256))
        self.classes = nn.ModuleList(head(channels, CLASSES) for channels in (64, 128, 256))
        cells = {stride: torch.arange(side // stride) + 0.5 for stride in (8, 16, 32)}
        self.centres = torch.cat([torch.cartesian_prod(line, line).flip(1) for line in cells.values()])
        self.strides = torch.cat([torch.full((len(line) ** 2, 1), stride) for stride, line in cells.items()])

    def features(self, image: torch.Tensor) -> list[torch.Tensor]:
        def enlarged(small: torch.Tensor, large: torch.Tensor) -> torch.Tensor:
            return torch.cat([nn.functional.interpolate(small, scale_factor=2.0), large], 1)

        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](enlarged(coarse, middle))
        levels = [self.up[1](enlarged(middle, fine))]
        for shrink, down, skipped in zip(self.shrink, self.down, (middle, coarse), strict=True):
            levels.append(down(torch.cat([shrink(levels[-1]), skipped], 1)))
        return levels

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        levels = self.features(image)
        sides, classes = (
            torch.cat([each(level).flatten(2) for each, level in zip(heads, levels, strict=True)], 2)[0]
            for heads in (self.sides, self.classes)
        )
        distances = (sides.view(4, BINS, -1).softmax(1) * torch.arange(BINS)[:, None]).sum(1).T
        boxes = (
            torch.cat([self.centres - distances[:, :2], self.centres + distances[:, 2:]], 1) * self.strides
        )
        scores, labels = (3 * classes - 5).sigmoid().max(0)
        likely = scores > 0.25
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        # Boxes of different classes are moved apart, so that they never suppress each other.
        kept = torchvision.ops.nms(boxes + 1024 * labels[:, None], scores, 0.45)[:300]
        # In order of score, two boxes that nearly tie would change places with an engine's rounding.
        kept = kept.sort().values
        return boxes[kept], labels[kept], scores[kept]


def calibrate(model: nn.Module, image: torch.Tensor) -> None:
    """Sets the batch-norm statistics to the image's, so that the activations keep a sane scale."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(image)


def yolo() -> tuple[nn.Module, torch.Tensor]:
    model, image = Yolo(640), torch.rand(1, 3, 640, 640)
    calibrate(model, image)
    return model, image


def faster_rcnn() -> tuple[nn.Module, torch.Tensor]:
    model = torchvision.models.get_model(
        "fasterrcnn_resnet50_fpn", weights=None, weights_backbone=None, min_size=480, max_size=640
    )
    image = torch.rand(1, 3, 480, 640)
    # An untrained residual branch starts small, or else each block magnifies the rounding of the last.
    for block in model.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(block.bn3.weight, 0.2)
    calibrate(model.backbone, model.transform.normalize(image[0])[None])
    with torch.no_grad():
        model.roi_heads.box_predictor.cls_score.weight *= 8
    return model, image


def export(folder: Path, name: str) -> None:
    torch.manual_seed(0)
    model, image = {"yolo": yolo, "faster-rcnn": faster_rcnn}[name]()
    outputs = ["boxes", "labels", "scores"]
    torch.onnx.export(
        model.eval(),
        (image,),
        str(folder / f"{name}.onnx"),
        dynamo=False,
        opset_version=17,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={output: {0: "found"} for output in outputs},
    )
    np.savez(folder / f"{name}.in.npz", image=image.numpy())


if __name__ == "__main__":
    export(Path(sys.argv[1]), sys.argv[2])
