"""Fill in the page's template."""

from pathlib import PurePosixPath

import jinja2

from qnn_export.report import inventory
from qnn_export.report.chart import error_chart
from qnn_export.report.findings import Findings
from qnn_export.report.measures import PICTURE
from qnn_export.runtime.model import Model

MARK = "qnn-export report"


def render(model: Model, found: Findings) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("qnn_export.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"size": _size, "share": _share, "error": _error, "count": "{:,}".format}
    manifest = model.manifest
    tower = [part for part in manifest.parts if part.name.startswith("vision")]
    page = templates.get_template("page.html").render(
        mark=MARK,
        title=PurePosixPath(manifest.model).name,
        manifest=manifest,
        target=model.target,
        found=found,
        picture=PICTURE,
        decoder_chart=error_chart(manifest.parts[len(tower) :]),
        vision_chart=error_chart(tower) if tower else None,
        widened=[(part, change) for part in manifest.parts for change in part.widened],
        files=inventory.file_sizes(model.bundle),
        contents=inventory.program_sizes(model.bundle),
        placements=inventory.placements(manifest, model.network),
    )
    return page.encode(errors="backslashreplace")  # a path in a message may not be UTF-8


def _size(count: int) -> str:
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6)) if count >= s), ("kB", 1e3))
    return f"{count / scale:,.{2 if unit == 'GB' else 1}f}\u00a0{unit}"


def _share(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.{2 if value < 0.1 else 1}%}"


def _error(squared: float) -> str:
    return _share(squared**0.5)
