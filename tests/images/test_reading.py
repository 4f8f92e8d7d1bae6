"""One picture, saved in every way that people do, reads the same."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import facedet_torch as fd
from facedet_torch.images import as_pixels, pages, read_size, to_grey


def test_every_form_reads_alike(saved_forms, portrait):
    colour = torch.from_numpy(np.array(portrait)).permute(2, 0, 1)
    for path, (is_grey, page) in saved_forms.items():
        pixels = fd.read_image(path, page)
        assert pixels.dtype == torch.uint8 and pixels.shape == colour.shape, path.name
        assert read_size(path) == portrait.size, path.name
        error = (pixels.float() - (to_grey(colour) if is_grey else colour)).abs().mean()
        assert error < 6, path.name


def test_a_pillow_image_keeps_its_orientation_tag(saved_forms):
    for path in (path for path in saved_forms if path.stem == "tag6"):
        with Image.open(path) as image:
            assert torch.equal(as_pixels(image).expand(3, -1, -1), fd.read_image(path)), path.name


def test_arrays_and_tensors_of_every_kind(astronaut):
    array = astronaut.permute(1, 2, 0).numpy()
    opaque = np.dstack([array, np.full(array.shape[:2], 255, np.uint8)])
    backwards = array[..., ::-1].copy()[..., ::-1]
    for image in (
        array,
        array / 255,
        astronaut / 255,
        opaque,
        backwards,
        array.astype(">u2") * 257,
        Image.fromarray(array),
    ):
        assert torch.equal(as_pixels(image), astronaut)
    assert torch.equal(to_grey(astronaut), as_pixels(Image.fromarray(array).convert("L"))[0])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((30, 30), 200.0), "0 to 1"),
        (torch.full((3, 30, 30), torch.nan), "0 to 1"),
        (np.zeros((3, 30, 30), np.uint8), r"\(H, W, C\)"),
        (torch.zeros(30, 30, 3), r"\(C, H, W\)"),
        (np.zeros((30, 30), np.int64), "int64"),
        (None, "NoneType"),
    ],
)
def test_ambiguous_images_are_refused(image, message):
    with pytest.raises(fd.InputError, match=message):
        as_pixels(image)


def png(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_twelve_bit_colour_is_not_dark(tmp_path):
    (tmp_path / "a.png").write_bytes(png(1, 1, 16, 2, b"\0" + struct.pack(">3H", 4095, 2048, 0)))
    assert fd.read_image(tmp_path / "a.png").flatten().tolist() == [255, 128, 0]


def test_the_limit_is_ours_and_comes_from_the_header(tmp_path):
    before = Image.MAX_IMAGE_PIXELS
    (tmp_path / "poster.png").write_bytes(png(14_032, 19_866, 8, 0, b""))
    assert read_size(tmp_path / "poster.png") == (14_032, 19_866)
    (tmp_path / "bomb.png").write_bytes(png(40_000, 40_000, 8, 0, b""))
    with pytest.raises(fd.InputError, match="past the limit"):
        fd.read_image(tmp_path / "bomb.png")
    assert before == Image.MAX_IMAGE_PIXELS


def test_unreadable_files_name_the_cause(tmp_path, astronaut_path):
    contents = {"truncated": astronaut_path.read_bytes()[:9000], "empty": b"", "not an image": b"#EXTM3U\nother.mp4\n"}
    for cause, content in contents.items():
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(fd.InputError, match=f"a.jpg.*{cause}"):
            fd.read_image(tmp_path / "a.jpg")
    with pytest.raises(fd.InputError, match="No such file"):
        fd.read_image(tmp_path / "b.jpg")
    with pytest.raises(fd.InputError, match="no page 1"):
        fd.read_image(astronaut_path, 1)


def test_a_jpeg_is_decoded_reduced(astronaut_path):
    assert [(page.size, page.read(4).shape) for page in pages(astronaut_path)] == [((512, 512), (3, 128, 128))]


def test_hot_pixels_do_not_darken_a_float_scan(tmp_path):
    levels = np.full((100, 100), 0.6, np.float32)
    levels[0, :3] = np.inf, 5, np.nan
    Image.fromarray(levels).save(tmp_path / "a.tif")
    assert fd.read_image(tmp_path / "a.tif")[0, 0, :4].tolist() == [255, 255, 0, 153]
