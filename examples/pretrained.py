"""Run timm's ResNet-18, which was trained in torch, in Flax. It downloads 47 MB.

python examples/pretrained.py
"""

import jax
import numpy as np
import skimage
from flax import nnx
from huggingface_hub import hf_hub_download

from xutils.serialization import load_weights

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def conv(inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> nnx.Conv:
    # With a stride, Flax's "SAME" pads one side more than the other, and torch does not.
    return nnx.Conv(
        inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs
    )


class Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        stride = outputs // inputs
        self.conv1 = conv(inputs, outputs, 3, stride, rngs)
        self.bn1 = nnx.BatchNorm(outputs, rngs=rngs)
        self.conv2 = conv(outputs, outputs, 3, 1, rngs)
        self.bn2 = nnx.BatchNorm(outputs, rngs=rngs)
        if stride > 1:
            shortcut = conv(inputs, outputs, 1, stride, rngs), nnx.BatchNorm(outputs, rngs=rngs)
            self.downsample = nnx.Sequential(*shortcut)

    def __call__(self, x: jax.Array) -> jax.Array:
        residual = self.bn2(self.conv2(nnx.relu(self.bn1(self.conv1(x)))))
        return nnx.relu(residual + (self.downsample(x) if hasattr(self, "downsample") else x))


def stage(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Sequential:
    return nnx.Sequential(Block(inputs, outputs, rngs), Block(outputs, outputs, rngs))


class ResNet18(nnx.Module):
    """Its attributes have timm's names, so that nothing needs renaming."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv1, self.bn1 = conv(3, 64, 7, 2, rngs), nnx.BatchNorm(64, rngs=rngs)
        self.layer1, self.layer2 = stage(64, 64, rngs), stage(64, 128, rngs)
        self.layer3, self.layer4 = stage(128, 256, rngs), stage(256, 512, rngs)
        self.fc = nnx.Linear(512, 1000, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        x = nnx.relu(self.bn1(self.conv1(images)))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((1, 2)))


def pretrained() -> ResNet18:
    model = nnx.eval_shape(lambda: ResNet18(nnx.Rngs(0)))  # shapes alone, with nothing drawn
    load_weights(model, hf_hub_download(*WEIGHTS))
    model.eval()
    return model


def photos() -> np.ndarray:
    """A cat and a cup of coffee."""
    images = skimage.data.chelsea(), skimage.data.coffee()
    resized = np.stack([skimage.transform.resize(image, (224, 224)) for image in images])
    return ((resized - MEAN) / STD).astype(np.float32)


if __name__ == "__main__":
    logits = nnx.jit(ResNet18.__call__)(pretrained(), photos())
    for name, row in zip(("cat", "coffee"), nnx.softmax(logits), strict=True):
        print(f"{name}: ImageNet class {row.argmax()}, with probability {row.max():.2f}")
