"""Turn a photograph, as a camera's pitched BGR buffer, into a ResNet-18's input in one call.

    pip install torch huggingface_hub safetensors matplotlib
    python examples/camera_frame.py [--photo FILE] [--server http://127.0.0.1:8000]

The photograph is by default the one among matplotlib's sample data. With a server, one line of
curl does the same conversion.
"""

import argparse
import shlex
import subprocess
import urllib.parse

import numpy as np
import torch
from matplotlib import cbook
from PIL import Image, ImageOps
from resnet18 import load_weights, run_resnet18

import tilecast

SIDE, PITCH = 224, 768
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, for RGB from 0 to 255.
JOB = {
    "src_format": f"NHWC:pitch={PITCH}",
    "dst_format": "NCHW",
    "src_dtype": "uint8",
    "dst_dtype": "float32",
    "src_shape": (1, SIDE, SIDE, 3),
    "flip": "C",
    "mean": MEAN,
    "std": STD,
}


def as_a_camera_gives_it(rgb):
    """BGR, with rubbish after each row."""
    rows = np.random.default_rng(0).integers(0, 256, (SIDE, PITCH), np.uint8)
    rows[:, : SIDE * 3] = rgb[..., ::-1].reshape(SIDE, -1)
    return rows.ravel()


def with_curl(frame, server):
    texts = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in JOB.items()}
    url = f"{server}/v1/transform?{urllib.parse.urlencode(texts, safe=',:=')}"
    command = ["curl", "-fsS", "--data-binary", "@-", url]
    print(shlex.join(command), "< frame.bin > input.bin")
    return subprocess.run(command, input=frame.tobytes(), stdout=subprocess.PIPE, check=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photo", default=cbook.get_sample_data("grace_hopper.jpg", False))
    parser.add_argument("--server")
    arguments = parser.parse_args()
    rgb = np.asarray(ImageOps.fit(Image.open(arguments.photo).convert("RGB"), (SIDE, SIDE)))
    frame = as_a_camera_gives_it(rgb)

    ours = tilecast.transform(frame, **JOB)
    by_numpy = ((rgb - np.float32(MEAN)) / np.float32(STD)).transpose(2, 0, 1)[None].copy()

    weights = load_weights()
    for name, image in (("tilecast", ours), ("NumPy", by_numpy)):
        chance, best = run_resnet18(weights, torch.from_numpy(image))[0].softmax(0).max(0)
        print(f"{name}: ImageNet class {best}, with a probability of {chance:.3f}")
    if ours.tobytes() != by_numpy.tobytes():
        raise SystemExit("The two inputs differ.")
    print("The two inputs have the same bits.")
    if arguments.server:
        if with_curl(frame, arguments.server) != ours.tobytes():
            raise SystemExit("The server's reply differs.")
        print("So has the server's reply.")


if __name__ == "__main__":
    main()
