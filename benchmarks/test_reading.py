"""`fd.read_image` on each format, beside other readers. Each gives an upright array, in its own channel order."""

import io
from functools import cache

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import facedet_torch as fd

SIZES = [(400, 300), (3000, 2000)]


def by_pillow(format, mode="RGB", **options):
    def encode(rgb):
        Image.fromarray(rgb).convert(mode).save(file := io.BytesIO(), format, **options)
        return file.getvalue()

    return encode


def deep_tiff(rgb):
    tifffile.imwrite(file := io.BytesIO(), rgb.astype(np.uint16) * 257)
    return file.getvalue()


def turned_exif():
    exif = Image.Exif()
    exif[274] = 6
    return exif.tobytes()


ENCODERS = {
    "JPEG": by_pillow("JPEG", quality=90),
    "JPEG, turned": by_pillow("JPEG", quality=90, exif=turned_exif()),
    "PNG": by_pillow("PNG", compress_level=3),
    "TIFF": by_pillow("TIFF"),
    "TIFF, LZW": by_pillow("TIFF", compression="tiff_lzw"),
    "TIFF, 16 bits": deep_tiff,
    "TIFF, fax": by_pillow("TIFF", "1", compression="group4"),
    "WebP": by_pillow("WEBP", method=0),
    "AVIF": by_pillow("AVIF", speed=10),
    "JPEG 2000": by_pillow("JPEG2000", quality_layers=[10]),
    "JPEG XL": lambda rgb: imagecodecs.jpegxl_encode(rgb, 90, effort=3),
    "GIF": by_pillow("GIF"),
    "BMP": by_pillow("BMP"),
    "PPM": by_pillow("PPM"),
}


def with_pillow(path):
    image = Image.open(path)
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def with_opencv(path):
    return pytest.importorskip("cv2").imread(str(path))


READERS = {
    "read_image": fd.read_image,
    "Pillow": with_pillow,
    "OpenCV": with_opencv,
    "libjxl": lambda path: imagecodecs.jpegxl_decode(path.read_bytes()),
}
CASES = [
    (format, size, reader)
    for format in ENCODERS
    for size in SIZES
    for reader in (["read_image", "libjxl"] if format == "JPEG XL" else ["read_image", "Pillow", "OpenCV"])
]


@pytest.fixture(scope="module")
def saved(photo, tmp_path_factory):
    @cache
    def save(format, size):
        (path := tmp_path_factory.mktemp("formats") / "picture").write_bytes(ENCODERS[format](photo(*size)))
        return path

    return save


@pytest.mark.parametrize(("format", "size", "reader"), CASES)
def test_reading(timed, saved, format, size, reader):
    path, read = saved(format, size), READERS[reader]
    assert read(path) is not None
    timed(lambda: read(path), "read {}, {}×{}".format(format, *size), reader, 1, "images", reader != "read_image")
