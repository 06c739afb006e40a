"""Find the one bad layer in two ports of a real ResNet-18, with one command for each.

    pip install torch huggingface_hub safetensors
    python examples/resnet18_first_bad_layer.py [FOLDER]

The two devices are simulated. Each rounds every layer's output as an accelerator would, dumps it
in its own layout, and has one fault, which then spreads to all the later layers.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from resnet18 import load_weights, run_resnet18

import tilecast

COMMANDS = (
    "compare float16 golden --src-dtype float16 --src-format NC1HWC0 --dst-format NCHW "
    "--min-cosine 0.999 --html float16.html",
    "compare int8 golden --src-dtype int8 --src-format NC1HWC2:c0=16 --dst-format NCHW "
    "--manifest int8.toml --max-relative-error 0.3 --html int8.html",
)


def picture():
    """Waves of several sizes and directions, so that no photograph is needed."""
    y, x = np.mgrid[:224, :224] / 224
    waves = np.random.default_rng(0).normal(0, 25, (3, 12, 2))
    channels = [sum(np.sin(a * x + b * y) for a, b in channel) / 2.5 for channel in waves]
    return torch.tensor(np.array([channels]), dtype=torch.float32)


def main(path="resnet18_layers"):
    folder = Path(path)
    for name in ("golden", "float16", "int8"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    quantisation = {}

    def reference(name, x):
        np.save(folder / "golden" / f"{name}.npy", x.numpy())
        least, most = min(0.0, float(x.min())), max(0.0, float(x.max()))
        scale = (most - least) / 255
        quantisation[name] = scale, round(-128 - least / scale)
        return x

    def float16_device(name, x):
        if name.endswith("layer2.1.conv1"):  # The fault: two blocks of channels change places.
            x = x[:, [*range(16), *range(32, 48), *range(16, 32), *range(48, 128)]]
        packed = tilecast.transform(x.numpy(), "NCHW", "NC1HWC0", dst_dtype="float16")
        packed.tofile(folder / "float16" / f"{name}.bin")
        return x.half().float()

    def int8_device(name, x):
        if name.endswith("layer3.0.conv2"):  # The fault: the result is shifted by a bit too many.
            x = x / 2
        scale, zero_point = quantisation[name]
        packed = tilecast.transform(
            x.numpy(),
            "NCHW",
            "NC1HWC2:c0=16",
            dst_dtype="int8",
            dst_scale=scale,
            dst_zero_point=zero_point,
        )
        packed.tofile(folder / "int8" / f"{name}.bin")
        return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, -128, 127)

    weights = load_weights()
    for device in (reference, float16_device, int8_device):
        run_resnet18(weights, picture(), device)
    rules = (
        f'[[rule]]\ninclude = "{name}"\nsrc_scale = {scale}\nsrc_zero_point = {zero_point}\n'
        for name, (scale, zero_point) in quantisation.items()
    )
    (folder / "int8.toml").write_text("\n".join(rules))

    for command in COMMANDS:
        print(f"\n$ tilecast {command}", flush=True)
        subprocess.run([sys.executable, "-m", "tilecast", *shlex.split(command)], cwd=folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
