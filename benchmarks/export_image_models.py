"""Writes models of images and sound, with every kind of convolution, as NAME.onnx and its inputs.

Usage: export_image_models.py OUT_DIR      (needs requirements.txt)

Their weights are random, which changes no time, so nothing is downloaded. compare.py times them.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import transformers
from export_models import OneOutput
from torch import nn

PICTURE = (1, 3, 224, 224)
HIDDEN = "last_hidden_state"


def classifier(family: str, **settings: object) -> nn.Module:
    config = getattr(transformers, f"{family}Config")(num_labels=1000, **settings)
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    return OneOutput(model, ["pixel_values"], "logits")


def normalized(*layers: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    stages = ((layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU()) for layer in layers)
    return nn.Sequential(*(module for stage in stages for module in stage))


class UNet(nn.Module):
    def __init__(self, inputs: int, width: int, levels: int) -> None:
        super().__init__()

        def block(channels: int) -> nn.Module:
            return normalized(*(nn.Conv2d(n, width, 3, padding=1) for n in (channels, width)))

        self.first, self.below = block(inputs), None
        if levels > 1:
            up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
            self.below = nn.Sequential(nn.MaxPool2d(2), UNet(width, 2 * width, levels - 1), up)
            self.last = block(2 * width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x)
        return x if self.below is None else self.last(torch.cat([self.below(x), x], 1))


def dcgan() -> nn.Module:
    doubling = [nn.ConvTranspose2d(*pair, 4, 2, 1) for pair in pairwise((512, 256, 128, 64, 3))]
    body = normalized(nn.ConvTranspose2d(100, 512, 4), *doubling[:-1])
    return nn.Sequential(body, doubling[-1], nn.Tanh())


def restorer() -> nn.Module:
    """Large and dilated kernels, from an image to an image."""
    dilated = nn.Conv2d(64, 64, 3, padding=2, dilation=2)
    body = normalized(nn.Conv2d(1, 64, 5, padding=2), dilated, nn.Conv2d(64, 32, 3, padding=1))
    return nn.Sequential(body, nn.Conv2d(32, 3, 9, padding=4))


def models() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    doubling = {"hidden_sizes": [64, 128, 256, 512], "depths": [2, 2, 2, 2]}
    regnet = {"hidden_sizes": [48, 104, 208, 440], "depths": [1, 3, 6, 6], "groups_width": 8}
    whisper = transformers.WhisperModel(transformers.WhisperConfig()).get_encoder()
    wav2vec2 = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config())
    return {
        "resnet18": (classifier("ResNet", layer_type="basic", **doubling), PICTURE),
        "mobilenet-v2": (classifier("MobileNetV2", initializer_range=0.2), PICTURE),
        "convnext-tiny": (classifier("ConvNext"), PICTURE),
        "regnet-y-400mf": (classifier("RegNet", **regnet), PICTURE),
        "unet": (nn.Sequential(UNet(3, 32, levels=4), nn.Conv2d(32, 2, 1)), (1, 3, 128, 128)),
        "dcgan": (dcgan(), (8, 100, 1, 1)),
        "restorer": (restorer(), (1, 1, 128, 128)),
        "vit": (classifier("ViT"), PICTURE),
        "whisper-encoder": (OneOutput(whisper, ["input_features"], HIDDEN), (1, 80, 3000)),
        "wav2vec2": (OneOutput(wav2vec2, ["input_values"], HIDDEN), (1, 48000)),
    }


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, (model, shape) in models().items():
        # One batch sets the statistics, so that activations keep a sensible size.
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            model.train()(torch.randn(2, *shape[1:]))
        x = torch.randn(shape)
        path = folder / f"{name}.onnx"
        torch.onnx.export(model.eval(), (x,), path, input_names=["x"], dynamo=False)
        np.savez(folder / f"{name}.inputs.npz", x=x.numpy())


if __name__ == "__main__":
    main()
