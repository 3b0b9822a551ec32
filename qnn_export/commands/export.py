"""Quantize and compile a Hugging Face model into a bundle."""

import argparse
from pathlib import Path

from qnn_export.commands import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, parser.get_default("default_model")
    optional = {"nargs": "?", "default": default} if default else {}
    add(
        "model",
        metavar="MODEL",
        help="a hub name or a folder" + f" ({default})" * bool(default),
        **optional,
    )
    add("--out", metavar="DIR", type=Path, required=True, help="the bundle's folder")
    add("--soc", default="SM8650", help="the chip (%(default)s)")
    add("--recipe", metavar="NAME|FILE", default="w4a16-lpbq", help="see `recipes` (%(default)s)")
    add("--context", type=positive, default=1024, help="tokens in prompt and answer (%(default)s)")
    add("--buckets", metavar="12x16,24x32", help="picture sizes in patches (five, up to 26x36)")
    add("--calibration", metavar="FILE", type=Path, help="text or JSON Lines (a built-in set)")
    add("--jobs", type=positive, default=0, help="threads, and compilers at once (2 compilers)")


def run(options: argparse.Namespace) -> None:
    from qnn_export.bundle.folder import PROGRAM
    from qnn_export.pipeline.options import check_options

    names = ("model", "out", "soc", "context", "buckets", "calibration")
    settings = {name: getattr(options, name) for name in names}
    check_options(**settings)  # the export does too, but only after the seconds that imports take

    from qnn_export.pipeline.export import export_model

    manifest = export_model(**settings, recipe=options.recipe, jobs=options.jobs)
    program, accuracy = options.out.expanduser() / PROGRAM, manifest.accuracy
    widened = [f"{part.name}: {change.what}" for part in manifest.parts for change in part.widened]
    print(f"Wrote {program}: {program.stat().st_size / 1e6:.0f} MB for the {manifest.soc}.")
    print(f"All {len(manifest.parts)} parts are on the HTP; the token lookup is on the CPU.")
    if widened:
        print(f"Widened {len(widened)} tensors or regions, which `qnn-export report` lists.")
    print(
        f"Simulation against float, on {accuracy.tokens} held-out tokens: KL {accuracy.kl:.4f},"
        f" top-1 agreement {accuracy.top1:.1%}, perplexity {accuracy.perplexity:.2f}"
        f" (float {accuracy.float_perplexity:.2f})."
    )
    print(f"Emulator against simulation, first shard: {manifest.shard_checks[0].decibels:.0f} dB.")
