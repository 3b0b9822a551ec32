"""Copy a bundle into one that the C++ runner can run on x86, on the emulator."""

import argparse
import shutil
import sys
from pathlib import Path

from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.folder import PROGRAM, Bundle, open_bundle, staging
from qnn_export.bundle.network import network_of
from qnn_export.cache import Cache
from qnn_export.errors import ExportError
from qnn_export.htp.socs import find_soc


def write_twin(bundle: Bundle, out: Path) -> None:
    """The same bundle, but that the methods in its model.pte share no weights."""
    out, source, manifest = out.expanduser().resolve(), bundle.folder.resolve(), bundle.manifest
    if out.is_relative_to(source):
        raise ExportError(f"{out} is within the bundle. Give the copy a folder of its own.")
    with Cache() as cache, staging(out) as stage:
        for name in bundle.checksums.keys() - {PROGRAM}:
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, stage / name)
        compiler = Compiler(network_of(bundle), manifest.methods, find_soc(manifest.soc), cache)
        names = [name for name in manifest.methods if name != "score"]
        compiler.write_program(names, stage / PROGRAM, share_weights=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("copy", type=Path)
    arguments = parser.parse_args()
    try:
        write_twin(open_bundle(arguments.bundle), arguments.copy)
    except ExportError as error:
        sys.exit(str(error))
