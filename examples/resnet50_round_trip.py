"""Send every convolution weight of a real ResNet-50 to float16 FRACTAL_Z and back, over HTTP.

    pip install huggingface_hub safetensors
    tilecast serve &
    python examples/resnet50_round_trip.py [URL]

This speaks plain HTTP, to show the headers. From Python, `tilecast.Client` is shorter.
"""

import sys
import urllib.parse
import urllib.request

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

LARGE_BYTES = 1 << 20


def transform(url, body, **query):
    address = f"{url}/v1/transform?{urllib.parse.urlencode(query)}"
    with urllib.request.urlopen(address, body, timeout=60) as reply:
        return reply.read(), reply.headers


def main(url="http://127.0.0.1:8000"):
    checkpoint = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    weights = {name: weight for name, weight in checkpoint.items() if weight.ndim == 4}
    backends = set()
    for name, weight in weights.items():
        packed, there = transform(
            url,
            weight.tobytes(),
            src_format="OIHW",
            src_dtype="float32",
            src_shape=weight.shape,
            dst_format="FRACTAL_Z",
            dst_dtype="float16",
        )
        # The reply's headers are all that it takes to send the result back.
        unpacked, back = transform(
            url,
            packed,
            src_format=there["Tensor-Format"],
            src_dtype=there["Tensor-Dtype"],
            src_shape=there["Tensor-Shape"],
            logical_shape=there["Tensor-Logical-Shape"],
            dst_format="OIHW",
        )
        used = there["Tensor-Backend"], back["Tensor-Backend"]
        print(f"{name:30} {weight.shape!s:20} {there['Tensor-Shape']:16} {', '.join(used)}")
        if unpacked != weight.astype(np.float16).tobytes():
            sys.exit(f"{name} differs from a plain float16 cast.")
        if weight.nbytes >= LARGE_BYTES:
            backends.update(used)
    print(f"All {len(weights)} weights equal a plain float16 cast.")
    print(f"Backends for weights of 1 MiB or more: {', '.join(sorted(backends))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
