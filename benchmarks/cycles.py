"""A Qwen2-VL-2B bundle's modelled speed, against stock ExecuTorch's at the same sizes.

Usage: python benchmarks/cycles.py BUNDLE

Our layer is the whole method's cycles over its layers, so it pays for the borders of shards.
Stock's is a two-layer model less a one-layer model, so it does not.
"""

import argparse
from pathlib import Path

from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.folder import open_bundle
from qnn_export.bundle.network import network_of
from qnn_export.cache import Cache
from qnn_export.htp.socs import SOCS

# ExecuTorch 1.4.1's `qwen2_5-1_5b` flow with QNN 2.53: LPBQ 16, context 1,024, 128-token prefill.
STOCK_LAYER = {
    "SA8797": {"prefill": 1_002_970, "decode": 788_000},
    "SA8255": {"prefill": 2_649_810, "decode": 1_217_295},
}
# Stock cannot export this tower. This is a plain fp16 block of 768 patches on the SA8797.
PLAIN_VISION_BLOCK = 11_658_986
CHUNKS = 2  # for a prompt of 222 tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    bundle = open_bundle(parser.parse_args().bundle)
    manifest, network = bundle.manifest, network_of(bundle)
    layers = [part for part in manifest.parts if part.name.startswith("decoder.")]
    blocks = sum(part.name.removeprefix("vision.").isdigit() for part in manifest.parts)
    for chip, stock in STOCK_LAYER.items():
        names = [*stock, *(["head", "vision_768"] if chip == "SA8797" else [])]
        with Cache() as cache:
            costs = Compiler(network, manifest.methods, SOCS[chip], cache).costs(names)
        for name, cost in costs.items():
            print(chip, name, cost)
        for name, theirs in stock.items():
            ours = costs[name].cycles // len(layers)
            print(f"{chip} {name}, a layer: {ours:,} (stock {theirs:,}), {theirs / ours:.2f}x")
        read, held = costs["decode"].bytes_read, sum(part.weight_bytes for part in layers)
        print(f"{chip} decode reads {read / 1e6:.0f} MB for {held / 1e6:.0f} MB of weights")
        if "head" in costs:
            ours = sum(costs[name].cycles for name in ["vision_768", *["prefill"] * CHUNKS, "head"])
            theirs = blocks * PLAIN_VISION_BLOCK + CHUNKS * len(layers) * stock["prefill"]
            print(f"{chip} first token: {ours:,} (baseline {theirs:,}), {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
