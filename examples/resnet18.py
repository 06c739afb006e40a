"""timm's resnet18.a1_in1k in plain PyTorch, for the other examples."""

import itertools

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional


def load_weights():
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def run_resnet18(weights, image, device=lambda name, output: output):
    """`device` sees each layer's name and output, and returns what the next layer reads."""
    numbers = itertools.count(1)

    def layer(name, output):
        return device(f"{next(numbers)}_{name}", output)

    def convolve(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = layer(conv, functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2))
        parts = ("running_mean", "running_var", "weight", "bias")
        return layer(norm, functional.batch_norm(x, *(weights[f"{norm}.{p}"] for p in parts)))

    x = layer("act1", convolve(image, "conv1", "bn1", 2).relu())
    x = layer("maxpool", functional.max_pool2d(x, 3, 2, 1))
    for stage, number in itertools.product((1, 2, 3, 4), (0, 1)):
        block = f"layer{stage}.{number}"
        stride = 2 if stage > 1 and number == 0 else 1
        y = layer(f"{block}.act1", convolve(x, f"{block}.conv1", f"{block}.bn1", stride).relu())
        y = convolve(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = layer(f"{block}.act2", (x + y).relu())
    x = layer("global_pool", x.mean((2, 3), keepdim=True))
    scores = functional.conv2d(x, weights["fc.weight"][..., None, None], weights["fc.bias"])
    return layer("fc", scores).flatten(1)
