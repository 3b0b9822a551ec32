"""Export SmolLM2-135M-Instruct with stock ExecuTorch and with this project, and print the ratios.

Usage: python benchmarks/compare.py WORK

Stock takes about 20 minutes, so its result is kept in WORK/stock.json; delete that to measure it
again. Ours always starts from an empty cache.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from measure import Usage, measure
from stock import MODEL, export_with_stock

RECIPES = ("w4a16-lpbq", "w8a16")  # our default, and the one that stock has for this model


def stock_result(work: Path) -> tuple[Usage, int]:
    kept = work / "stock.json"
    if not kept.exists():
        kept.write_text(json.dumps(asdict(export_with_stock(work)), indent=2) + "\n")
    result = json.loads(kept.read_text())
    return Usage(**result["usage"]), result["pte_bytes"]


def our_result(work: Path, recipe: str) -> tuple[Usage, int]:
    command = [str(Path(sys.executable).with_name("qnn-export")), "export", MODEL]
    with tempfile.TemporaryDirectory(dir=work) as cache, (work / f"{recipe}.log").open("w") as log:
        env = os.environ | {"QNN_EXPORT_CACHE": cache}
        options = ["--recipe", recipe, "--out", str(work / recipe)]
        usage = measure([*command, *options], env=env, output=log)
    return usage, (work / recipe / "model.pte").stat().st_size


def figures(usage: Usage, size: int) -> list[float]:
    return [usage.cpu_seconds, usage.wall_seconds, usage.peak_bytes / 2**30, size / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="folder for stock's environment and the results")
    work = parser.parse_args().work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    stock = figures(*stock_result(work))
    print(f"{'':16}", *(f"{name:>16}" for name in ("CPU s", "wall s", "peak GiB", ".pte MB")))
    print(f"{'stock W8A16':16}", *(f"{value:16.1f}" for value in stock), flush=True)
    for recipe in RECIPES:
        pairs = zip(figures(*our_result(work, recipe)), stock, strict=True)
        cells = (f"{ours:.1f} ({theirs / ours:.1f}x)".rjust(16) for ours, theirs in pairs)
        print(f"{recipe:16}", *cells, flush=True)


if __name__ == "__main__":
    main()
