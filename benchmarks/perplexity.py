"""The perplexity of a model that `tilecast quantize` has quantised, beside llm-compressor's.

    python -m benchmarks.perplexity --peer-python PYTHON [--model NAME] [--tokens 1024] [SCHEME ...]

This needs the test-all extra. llm-compressor pins other versions, so PYTHON is that of an
environment of its own. Its checkpoints are also dequantised, and compared bit for bit with what
compressed-tensors reads from them.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from compressed_tensors.entrypoints.convert import CompressedTensorsDequantizer
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.targets import verdict

# Each of ours, and llm-compressor's name for the same scheme and rule.
PRESETS = {
    "fp8_channel": "FP8_DYNAMIC",
    "int8_channel": "W8A8",
    "mxfp4:rule=even": "MXFP4A16",
    "nvfp4": "NVFP4A16",
}
PEER = """
import sys
from llmcompressor import model_free_ptq
model_free_ptq(*sys.argv[1:], ignore=["lm_head", "re:.*embed.*"], device="cpu", max_workers=1)
"""
TEXT = " ".join(topics["execmodel"].split())  # English prose that comes with Python.
MOST_RATIO = 1.05


def tilecast(*arguments):
    subprocess.check_output([sys.executable, "-m", "tilecast", *arguments])


def perplexity(folder, tokens):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    with torch.no_grad():
        return model(tokens, labels=tokens).loss.exp().item()


def tensors_of(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def reads_the_same_bits(folder, plain):
    tilecast("dequantize", folder, plain)
    ours = tensors_of(plain)
    theirs = CompressedTensorsDequantizer(folder).process(tensors_of(folder))
    return ours.keys() == theirs.keys() and all(
        torch.equal(ours[name].view(torch.int16), theirs[name].contiguous().view(torch.int16))
        for name in ours
    )


def measure(source, scheme, peer_python, tokens, folder):
    ours, theirs = folder / "ours", folder / "theirs"
    tilecast("quantize", source, ours, "--scheme", scheme)
    peer = [peer_python, "-c", PEER, source, theirs, PRESETS[scheme]]
    subprocess.run(peer, check=True, capture_output=True)
    mine, peers = perplexity(ours, tokens), perplexity(theirs, tokens)
    is_same = reads_the_same_bits(theirs, folder / "plain")
    print(f"| `{scheme}` | {mine:.2f} | {peers:.2f} | {mine / peers:.3f} | {is_same} |", flush=True)
    return mine / peers, is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("schemes", nargs="*", metavar="SCHEME", help=", ".join(PRESETS))
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=1024)
    arguments = parser.parse_args()
    source = snapshot_download(arguments.model, allow_patterns=["*.json", "model*.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids[:, : arguments.tokens]
    print(f"Unquantised, on {tokens.numel()} tokens: {perplexity(source, tokens):.2f}")
    print("| Scheme | tilecast | llm-compressor | Ratio | Same bits back |")
    print("|---|---|---|---|---|")
    found = []
    for scheme in arguments.schemes or PRESETS:
        with tempfile.TemporaryDirectory() as folder:
            found.append(measure(source, scheme, arguments.peer_python, tokens, Path(folder)))
    ratios, same = zip(*found, strict=True)
    is_met = verdict("The highest ratio", max(ratios), most=MOST_RATIO)
    sys.exit(not (is_met and all(same)))


if __name__ == "__main__":
    main()
