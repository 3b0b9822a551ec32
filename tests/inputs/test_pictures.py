import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from qnn_export.errors import ExportError
from qnn_export.inputs.pictures import SAMPLES, locate_picture, open_picture

WHITE, RED = (255, 255, 255), (255, 0, 0)


def palette_picture():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, *RED])
    return image


@pytest.mark.parametrize(
    ("image", "suffix", "options", "colour"),
    [
        (Image.new("RGB", (1, 1), RED), "png", {}, RED),
        (Image.new("RGB", (20000, 1), RED), "png", {}, RED),
        (Image.new("RGB", (4, 4), RED), "png", {"transparency": RED}, WHITE),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "png", {}, WHITE),
        (Image.new("RGBA", (4, 4), (*RED, 128)), "webp", {"lossless": True}, (255, 127, 127)),
        (Image.new("LA", (4, 4), (0, 0)), "png", {}, WHITE),
        (Image.new("L", (4, 4), 90), "jpg", {}, (90, 90, 90)),
        (Image.new("1", (4, 4), 1), "bmp", {}, WHITE),
        (Image.new("I;16", (4, 4), 0x4040), "png", {}, (64, 64, 64)),
        (Image.new("I;16", (4, 4), 0x4040), "pgm", {}, (64, 64, 64)),
        (Image.new("I;16B", (4, 4), 0x4040), "tif", {}, (64, 64, 64)),
        (Image.new("I;16", (4, 4), 300), "png", {"transparency": 300}, WHITE),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "jpg", {}, RED),
        (palette_picture(), "gif", {}, RED),
        (palette_picture(), "png", {"transparency": 1}, WHITE),
    ],
)
def test_colours(tmp_path, image, suffix, options, colour):
    path = tmp_path / f"a.{suffix}"
    image.save(path, **options)
    with Image.open(path) as opened:
        for source in (path, str(path), opened):
            result = open_picture(source)
            assert (result.mode, result.size) == ("RGB", image.size)
            assert np.abs(np.asarray(result) - colour).max() <= 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    image = Image.new("RGB", (32, 16), "white")
    image.paste("black", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise: the left half becomes the top.
    image.save(tmp_path / f"a.{suffix}", exif=exif)
    result = open_picture(open_picture(tmp_path / f"a.{suffix}"))
    assert result.size == (16, 32)
    assert result.getpixel((8, 4))[0] < 20 < result.getpixel((8, 28))[0]


def test_phone_photo_with_a_second_frame(tmp_path):
    extra = [Image.new("RGB", (8, 8))]
    photo = Image.new("RGB", (8, 8), "white")
    photo.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=extra)
    assert open_picture(tmp_path / "a.jpg").getpixel((0, 0)) == WHITE


def test_fifty_megapixels(tmp_path):
    Image.new("L", (8192, 6144)).save(tmp_path / "a.jpg")
    assert open_picture(tmp_path / "a.jpg").size == (8192, 6144)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_pixel_limit_is_checked_before_decoding(tmp_path, side):
    path = tmp_path / "a.png"
    Image.new("L", (1, 1)).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ExportError, match="120 megapixels"):
        open_picture(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_ship_offline(name):
    assert open_picture(f"sample:{name}").mode == "RGB"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.png", "does not exist"),
        (".", "not a file"),
        ("notes.png", "not a picture"),
        ("clip.mp4", "video"),
        ("half.jpg", "truncated"),
        ("half.png", "truncated"),
        ("moving.gif", "animation"),
        ("sample:dog", "astronaut"),
        ("https://example.invalid/a.png", "URL"),
        (Image.new("F", (1, 1)), "floating-point"),
        (Image.new("RGB", (0, 0)), "no pixels"),
    ],
)
def test_refusals(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.png").write_text("hello")
    (tmp_path / "clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(64))
    (tmp_path / "half.jpg").write_bytes(locate_picture("sample:rocket").read_bytes()[:9000])
    (tmp_path / "half.png").write_bytes(locate_picture("sample:coins").read_bytes()[:9000])
    Image.new("L", (2, 2)).save("moving.gif", append_images=[Image.new("L", (2, 2), 255)])
    with pytest.raises(ExportError, match=message) as error:
        open_picture(source)
    assert "\n" not in str(error.value)
