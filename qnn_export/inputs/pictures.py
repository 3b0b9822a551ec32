"""Open a picture as a viewer would show it: upright, in RGB, over white."""

import importlib.util
import mimetypes
import re
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from qnn_export.errors import ExportError

MAX_PIXELS = 120_000_000  # Admits a phone's 108-megapixel photo.
SAMPLE_PREFIX = "sample:"
# The pictures inside scikit-image's wheel; it downloads its others. The cat is held out for
# checking results: never calibrate on it.
SAMPLES = {
    "cat": "chelsea.png",
    **{name: f"{name}.jpg" for name in ("hubble_deep_field", "retina", "rocket")},
    **{
        name: f"{name}.png"
        for name in (
            *("astronaut", "brick", "camera", "cell", "clock_motion", "coffee", "coins", "color"),
            *("grass", "gravel", "horse", "ihc", "logo", "moon", "motorcycle_left", "page", "text"),
        )
    },
}
# Named, because some of Pillow's other formats start an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")
_TOO_LARGE = f"is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
# What Pillow's decoders raise on damaged data.
_DAMAGED = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, struct.error)


def open_picture(source: str | Path | Image.Image) -> Image.Image:
    """Return a new RGB image from a file, `sample:NAME` or an image already open."""
    name = "the picture" if isinstance(source, Image.Image) else f"picture {str(source)!r}"
    try:
        with warnings.catch_warnings():
            # Pillow warns of odd metadata, and of sizes that our own limit covers.
            warnings.simplefilter("ignore")
            if isinstance(source, Image.Image):
                return _as_shown(source, name)
            with Image.open(locate_picture(source), formats=_FORMATS) as image:
                return _as_shown(image, name)
    except Image.DecompressionBombError as error:
        raise ExportError(f"{name} {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        if (mimetypes.guess_type(str(source))[0] or "").startswith("video/"):
            raise ExportError(f"{name} is a video; save one frame as JPEG or PNG") from error
        raise ExportError(
            f"{name} is not a picture in a format that is read; save it as {', '.join(_FORMATS)}"
        ) from error
    except PermissionError as error:
        raise ExportError(f"{name} may not be read; check its permissions") from error
    except _DAMAGED as error:
        raise ExportError(
            f"{name} is truncated or damaged ({error}); copy or save it again"
        ) from error


def locate_picture(source: str | Path, folder: Path = Path()) -> Path:
    """Return the existing file that `source` names; a relative name starts from `folder`."""
    text = str(source)
    if text.startswith(SAMPLE_PREFIX):
        return _sample_file(text.removeprefix(SAMPLE_PREFIX))
    # One slash is enough, as Path() folds the two of a URL into one.
    if re.match(r"[a-z][a-z0-9+.-]+://|(https?|ftp|file):/|data:\w+/", text, re.IGNORECASE):
        raise ExportError(
            f"picture {text[:80]!r} is a URL, and none is fetched; save it and give the file's path"
        )
    path = folder / text
    try:
        if path.is_file():
            return path
        cause = "is not a file" if path.exists() else "does not exist"
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
    raise ExportError(f"picture {str(path)!r} {cause}; give a picture's path, or sample:NAME")


def _sample_file(name: str) -> Path:
    if name not in SAMPLES:
        raise ExportError(f"no sample picture is named {name!r}; use {', '.join(sorted(SAMPLES))}")
    # Importing skimage.data would load much of SciPy, to learn one path.
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ExportError(
            "the sample pictures are missing; run: pip install 'scikit-image==0.26.*'"
        )
    return Path(package.origin).parent / "data" / SAMPLES[name]


def _as_shown(image: Image.Image, name: str) -> Image.Image:
    # The size comes from the header, so nothing has been decoded yet.
    if image.width * image.height > MAX_PIXELS:
        raise ExportError(f"{name} ({image.width}x{image.height}) {_TOO_LARGE}")
    if 0 in image.size:
        raise ExportError(f"{name} has no pixels; give one of at least 1x1")
    # A phone's JPEG (MPO) carries a depth or gain map as a second frame, and is still one photo.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise ExportError(f"{name} is an animation or has several pages; save one frame as PNG")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, name)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _to_eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion clips to nearly all white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ExportError(
            f"{name} has floating-point or 32-bit values, whose white level is unknown; "
            "save it with 8 or 16 bits"
        )
    grey = (values >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
