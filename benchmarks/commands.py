"""Time each interface that users call, from a cold start.

Usage: python benchmarks/commands.py BUNDLE TEXT

BUNDLE is copied first. TEXT is a file for `eval`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import measure

TINY_EXPORT = (
    "import torch, qnn_export;"
    "module = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU());"
    "qnn_export.export(module, (torch.randn(8, 64),))"
)
WRITER, LAYERS = Path(__file__).with_name("random_checkpoint.py"), (3, 30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("text", type=Path)
    options = parser.parse_args()
    cli = Path(sys.executable).with_name("qnn-export")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        bundle = shutil.copytree(options.bundle, work / "bundle")
        story = ["--prompt", "Tell a long story.", "--max-new-tokens", "64"]
        commands = {
            "--help": [cli, "--help"],
            "tiny export()": [sys.executable, "-c", TINY_EXPORT],
            "generate, 64 tokens": [cli, "generate", bundle, *story],
            "eval --text": [cli, "eval", bundle, "--text", options.text],
            "estimate": [cli, "estimate", bundle],
            "report": [cli, "report", bundle],
        }
        for layers in LAYERS:
            model = work / f"model{layers}"
            write = [sys.executable, WRITER, "smollm2-135m", model, "--layers", str(layers)]
            subprocess.run(write, check=True, capture_output=True)
            commands[f"export, {layers} layers"] = [cli, "export", model, "--out", work / "out"]
        env = os.environ | {"QNN_EXPORT_CACHE": str(work / "cache")}
        for label, command in commands.items():
            usage = measure([*map(str, command)], env=env, output=subprocess.DEVNULL)
            print(f"{label:22}{usage}", flush=True)


if __name__ == "__main__":
    main()
