"""Check an export's options. Most mistakes are found before anything heavy is imported."""

import re
from pathlib import Path

from qnn_export.bundle.folder import check_destination
from qnn_export.errors import ExportError
from qnn_export.htp import sdk
from qnn_export.htp.socs import find_soc
from qnn_export.inputs.calibration import read_calibration
from qnn_export.models import FAMILIES
from qnn_export.models.features import stated_type
from qnn_export.models.source import Source, find_source

MAX_CONTEXT = 4096


def check_options(
    model: str, out: Path, soc: str, context: int, buckets: str | None, calibration: Path | None
) -> Source:
    """The model's small files, unless something that needs no torch to see is wrong."""
    sdk.library_folder()
    find_soc(soc)
    check_context(context)
    parse_buckets(buckets)
    read_calibration(calibration)
    check_destination(out := out.expanduser().resolve())
    source = find_source(model)
    if out.is_relative_to(source.folder.resolve()):
        raise ExportError(
            f"{out} is inside the checkpoint, which is only read. Choose another --out."
        )
    stated_type(source.folder, FAMILIES)
    return source


def check_context(context: int) -> None:
    if not 16 <= context <= MAX_CONTEXT or context % 16:
        raise ExportError(
            f"The context must be a multiple of 16, from 16 to {MAX_CONTEXT}; {context} is not."
        )


def parse_buckets(text: str | None) -> list[tuple[int, int]]:
    grids = []
    for bucket in [] if text is None else text.split(","):
        match = re.fullmatch(r"\s*([1-9][0-9]{0,4})\s*[xX\u00d7]\s*([1-9][0-9]{0,4})\s*", bucket)
        if not match:
            raise ExportError(
                f"The bucket {bucket!r} is not ROWSxCOLUMNS of patches, as in 12x16,24x32."
            )
        grids.append((int(match[1]), int(match[2])))
    return grids
