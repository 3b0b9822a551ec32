"""Check an export's options. Most mistakes are found before anything heavy is imported."""

import re
from pathlib import Path

from qnn_export.bundle.folder import check_destination
from qnn_export.errors import ExportError
from qnn_export.htp import sdk
from qnn_export.inputs.calibration import read_calibration
from qnn_export.models import FAMILIES
from qnn_export.models.features import stated_type
from qnn_export.models.source import find_source

MAX_CONTEXT = 4096


def check_options(
    model: str, out: Path, context: int, buckets: str | None, calibration: Path | None
) -> None:
    """The export checks all this again. The command asks first, to answer within a second."""
    sdk.library_folder()
    check_context(context)
    parse_buckets(buckets)
    read_calibration(calibration)
    check_destination(out.expanduser().resolve())
    stated_type(find_source(model).folder, FAMILIES)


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
