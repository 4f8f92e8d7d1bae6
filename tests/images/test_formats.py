"""Each format gives the picture that its owner sees, or the true cause."""

import io
import multiprocessing
import struct
import sys
import zlib
from fractions import Fraction

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from forms import STORED
from PIL import Image, PngImagePlugin
from videos import save_video

import facedet_torch as fd
from facedet_torch.errors import UnreadableError
from facedet_torch.images import pages, read_size


@pytest.fixture
def rgb(portrait):
    return np.array(portrait)


def read(path, page=0):
    return fd.read_image(path, page).permute(1, 2, 0).numpy()


def error_of(path, expected, page=0):
    found = read(path, page)
    assert found.shape == np.shape(expected) and read_size(path, page) == found.shape[1::-1]
    return np.abs(found.astype(int) - expected).mean()


def encoded(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def readable_pages(path):
    """The number of pages, and the error after them."""
    count = 0
    try:
        for page in pages(path):
            count += page.read() is not None
    except UnreadableError as error:
        return count, error.cause
    return count, None


DEEP = {
    "tif": lambda levels: tifffile.imwrite(file := io.BytesIO(), levels, photometric="rgb") or file.getvalue(),
    "png": imagecodecs.png_encode,
    "jp2": lambda levels: imagecodecs.jpeg2k_encode(levels, reversible=True),
    "jxl": lambda levels: imagecodecs.jpegxl_encode(levels, lossless=True, effort=1),
    "ppm": lambda levels: b"P6 %d %d 65535\n" % levels.shape[1::-1] + levels.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("suffix", DEEP)
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_colour_keeps_every_level_despite_hot_pixels(tmp_path, rgb, suffix, bits):
    levels = (rgb * ((2**bits - 1) / 255)).round().astype(np.uint16)
    levels[:, 40] = levels[8:10, 8:10] = 65535
    rgb[:, 40] = rgb[8:10, 8:10] = 255
    (tmp_path / f"a.{suffix}").write_bytes(DEEP[suffix](levels))
    assert error_of(tmp_path / f"a.{suffix}", rgb) == 0


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda rgb: rgb.astype(np.float32) / 255, {}),
        (lambda rgb: rgb, {"compression": "webp", "compressionargs": {"lossless": True}}),
        (lambda rgb: rgb, {"compression": "zlib", "tile": (64, 64), "bigtiff": True}),
        (lambda rgb: rgb.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (lambda rgb: rgb.transpose(2, 0, 1), {"planarconfig": "separate", "compression": "lzw"}),
        (lambda rgb: rgb.astype(">u2") * 16 + rgb // 16, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        (lambda rgb: np.dstack([rgb, rgb[..., 0] * 0]), {"extrasamples": ["unspecified"]}),  # a scanner's infrared
    ],
)
def test_kinds_of_tiff(tmp_path, rgb, convert, options):
    tifffile.imwrite(tmp_path / "a.tif", convert(rgb), photometric="rgb", **options)
    assert error_of(tmp_path / "a.tif", rgb) == 0


def test_a_dark_rgb565_bitmap_stays_dark(tmp_path):
    header = struct.pack("<IiiHHIIiiII3I", 40, 2, 1, 1, 16, 3, 4, 0, 0, 0, 0, 0xF800, 0x07E0, 0x001F)
    (tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack("<III", 70, 0, 66) + header + struct.pack("<2H", 4 << 11, 0))
    assert read(tmp_path / "a.bmp")[0, 0].tolist() == [32, 0, 0]


@pytest.mark.parametrize("order", ["tp", "pt", "ptpt", "t+"])
def test_reduced_copies_are_no_pages(tmp_path, rgb, order):
    """p is a page, t its thumbnail, and + a page nested in that."""
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for kind in order:
            is_thumbnail = kind == "t"
            nested = int(is_thumbnail and "+" in order)
            tiff.write(rgb[::8, ::8] if is_thumbnail else rgb, subfiletype=int(is_thumbnail), subifds=nested or None)
    assert readable_pages(tmp_path / "a.tif") == (len(order) // 2, None) and error_of(tmp_path / "a.tif", rgb) == 0


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "bmp"])
@pytest.mark.parametrize("tag", [1, 6])
def test_pixels_that_are_not_square(tmp_path, portrait, rgb, suffix, tag):
    squashed, exif = portrait.resize((300, 125)), Image.Exif()
    if tag == 6 and suffix != "bmp":
        exif[274] = tag
        squashed = squashed.transpose(Image.Transpose.ROTATE_90)
    squashed.save(tmp_path / f"a.{suffix}", dpi=(100, 200) if exif else (200, 100), exif=exif)
    assert error_of(tmp_path / f"a.{suffix}", rgb) < 6


def test_a_fax(tmp_path, portrait):
    page = portrait.resize((204, 98)).convert("1")
    page.save(tmp_path / "a.tif", compression="group4", dpi=(204, 98), save_all=True, append_images=[page.copy()])
    assert [page.read().shape for page in pages(tmp_path / "a.tif")] == [(1, 204, 204)] * 2


def save_dng(path, rgb):
    linear = (rgb[:248] / 255) ** 2.2 * 65535
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    with tifffile.TiffWriter(path) as tiff:
        tags = [(50706, "B", 4, (1, 4, 0, 0)), (50708, "s", 0, "Test"), (50728, "2I", 3, (1,) * 6)]
        tiff.write(rgb[::8, ::8], subfiletype=1, subifds=1, extratags=tags, metadata=None)
        pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        tiff.write(mosaic.astype(np.uint16), photometric="cfa", extratags=pattern, metadata=None)


def test_raw_is_developed_or_names_its_extra(tmp_path, rgb, monkeypatch):
    rgb[-20:] = 255  # so that the automatic exposure changes nothing
    save_dng(tmp_path / "a.tif", rgb)
    tifffile.imwrite(tmp_path / "a.NEF", rgb[::8, ::8], extratags=[(271, "s", 0, "NIKON")])
    (tmp_path / "a.cr3").write_bytes(b"\0\0\0\x18ftypcrx \0\0\0\x01crx isom")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "rawpy", None)
        for name in ("a.tif", "a.NEF", "a.cr3"):
            with pytest.raises(fd.InputError, match=r"RAW needs rawpy.*\[raw\]"):
                read(tmp_path / name)
    pytest.importorskip("rawpy")
    assert error_of(tmp_path / "a.tif", rgb[:248]) < 5


def test_heic_turns_once_and_starts_with_its_primary_picture(tmp_path, portrait, rgb):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif, stored = Image.Exif(), portrait.transpose(Image.Transpose.ROTATE_90)
    exif[274] = 6
    pillow_heif.encode("RGB", stored.size, stored.tobytes(), tmp_path / "both.heic", exif=exif.tobytes())
    exif[274] = 1
    pillow_heif.encode("RGB", stored.size, stored.tobytes(), plain := io.BytesIO(), exif=exif.tobytes())
    tag = b"\x01\x12\x00\x03\x00\x00\x00\x01\x00"
    (tmp_path / "exif.heic").write_bytes(plain.getvalue().replace(tag + b"\x01", tag + b"\x06"))
    burst = pillow_heif.from_pillow(Image.new("RGB", (64, 64)))
    burst.add_from_pillow(portrait)
    burst.save(tmp_path / "burst.heic", primary_index=1)
    assert all(error_of(tmp_path / f"{name}.heic", rgb) < 6 for name in ("both", "exif", "burst"))


@pytest.mark.parametrize("shape", [(64, 64), (48, 64), (250, 300), (600, 9), (3, 48, 64)])
@pytest.mark.parametrize("container", [False, True])
def test_jpeg_xl_has_the_size_that_its_header_gives(tmp_path, shape, container):
    levels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(levels, lossless=True, effort=1, usecontainer=container))
    for page, frame in enumerate(levels.reshape(-1, *levels.shape[-3:])):
        assert error_of(tmp_path / "a.jxl", frame, page) == 0


def test_harmless_flaws_are_just_read(tmp_path, portrait, rgb):
    jpeg, png, text = encoded(portrait, quality=95), encoded(portrait, "PNG"), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    appended = b"\0\0\0\x18ftypmp42" + bytes(999) + np.random.default_rng(0).bytes(9999)
    flawed = {
        "no end": jpeg[:-2],
        "no end, and a video": jpeg[:-2] + appended,
        "a video": jpeg + appended,
        "no end, and a trailer": jpeg[:-2] + b"Image_UTC_Data" * 20 + b"SEFT",
        "a resolution that was never set": encoded(portrait, quality=95, dpi=(200, 72)),
        "padding": jpeg[:-2] + bytes(4000) + jpeg[-2:],
        "bytes between segments": jpeg[:20] + b"abc" + jpeg[20:],
        "progressive, no end": encoded(portrait, quality=95, progressive=True)[:-2],
        "broken EXIF": encoded(portrait, quality=95, exif=b"Exif\0\0nonsense"),
        "long XMP": encoded(portrait, "PNG", pnginfo=text),
        "no IEND": png[:-12],
        "a text's checksum": png[:33] + b"\0\0\0\3tEXta\0b" + zlib.crc32(b"").to_bytes(4) + png[33:],
    }
    for name, content in flawed.items():
        (tmp_path / "a").write_bytes(content)
        assert error_of(tmp_path / "a", rgb) < 4, name
    (tmp_path / "a").write_bytes(flat := encoded(Image.new("RGB", (2000, 2000), "white"), optimize=True))
    assert bytes(512) in flat and read(tmp_path / "a").min() == 255


def test_damage_gives_what_is_left_and_an_error(tmp_path, portrait, rgb):
    def cut(data):
        return data[: len(data) * 2 // 3]

    jpeg = encoded(portrait, quality=95)
    tifffile.imwrite(strips := io.BytesIO(), rgb, compression="lzw", rowsperstrip=16)
    damaged = {
        "cut": cut(jpeg),
        "cut, then ended": cut(jpeg) + jpeg[-2:],
        "cut, with a harmless flaw before": jpeg[:20] + b"abc" + cut(jpeg)[20:] + jpeg[-2:],
        "zeros, with a harmless flaw before": jpeg[:20] + b"ab" + cut(jpeg)[20:] + bytes(512) + jpeg[-3000:],
        "progressive, and zeros to the end": cut(encoded(portrait, quality=95, progressive=True)) + bytes(9000),
        "strips": cut(strips.getvalue()),
    }
    damaged |= {format: cut(encoded(portrait, format)) for format in ("PNG", "TIFF", "PPM", "GIF")}
    for start in range(len(jpeg) // 2, len(jpeg) - 3000, 997):
        damaged[f"zeros at {start}"] = jpeg[:start] + bytes(2048) + jpeg[start + 2048 :]
    for name, content in damaged.items():
        (tmp_path / "a").write_bytes(content)
        pixels, damage = next(document := pages(tmp_path / "a")).salvage()
        document.close()
        assert damage and np.abs(pixels.permute(1, 2, 0).numpy()[:64].astype(int) - rgb[:64]).mean() < 6, name
        with pytest.raises(fd.InputError, match="damaged"):
            read(tmp_path / "a")


def test_a_tiff_cut_between_pages(tmp_path, portrait):
    book = encoded(portrait, "TIFF", save_all=True, append_images=[portrait.copy()])
    (tmp_path / "a.tif").write_bytes(book[: len(book) // 2])
    count, error = readable_pages(tmp_path / "a.tif")
    assert count == 1 and "truncated" in error


@pytest.mark.parametrize("tag", STORED)
def test_a_videos_turn_and_mirror(tmp_path, portrait, rgb, tag):
    matrices = [(1, 0, 0, 1), (-1, 0, 0, 1), (-1, 0, 0, -1), (1, 0, 0, -1)]
    matrices += [(0, 1, 1, 0), (0, 1, -1, 0), (0, -1, -1, 0), (0, -1, 1, 0)]  # as phones write tags 5 to 8
    stored = portrait.transpose(Image.Transpose[STORED[tag]]) if STORED[tag] else portrait
    data = save_video(tmp_path / "a.mp4", [stored]).read_bytes()
    a, b, c, d = (65536 * value for value in matrices[tag - 1])
    start = data.index(b"tkhd") + 44
    (tmp_path / "a.mp4").write_bytes(data[:start] + struct.pack(">5i", a, b, 0, c, d) + data[start + 20 :])
    assert error_of(tmp_path / "a.mp4", rgb) < 6


def test_a_videos_pixel_shape(tmp_path, portrait, rgb):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert error_of(save_video(tmp_path / "a.mp4", [portrait.resize((150, 250))], prepare=widen), rgb) < 7


def test_videos_are_told_by_their_content(tmp_path, portrait):
    frames = [portrait] * 30
    save_video(tmp_path / "dv", [portrait.resize((720, 576))] * 30, "dvvideo", "dv")
    save_video(tmp_path / "h264", frames, "libx264", "h264")
    mov = save_video(tmp_path / "mov", frames, format="mov").read_bytes()
    (tmp_path / "mov").write_bytes(mov[:4] + b"free" + mov[8:])
    for name in ("matroska", "avi", "mpegts", "asf", "nut"):
        save_video(tmp_path / name, frames, format=name)
    assert {path.name: readable_pages(path) for path in tmp_path.iterdir()} == {
        path.name: (30, None) for path in tmp_path.iterdir()
    }
    broadcast = save_video(tmp_path / "ts", frames, "libx264", "mpegts", g="10").read_bytes()
    (tmp_path / "ts").write_bytes(broadcast[1001:])
    assert readable_pages(tmp_path / "ts") == (20, None)


@pytest.mark.parametrize("format", ["matroska", "avi"])
def test_a_cut_video_gives_its_frames_and_an_error(tmp_path, portrait, format):
    data = save_video(tmp_path / "a", [portrait] * 24, format=format, g="1").read_bytes()
    (tmp_path / "a").write_bytes(data[: len(data) // 2])
    count, error = readable_pages(tmp_path / "a")
    assert 10 <= count <= 13 and "truncated" in error


def test_a_hole_in_a_matroska_file(tmp_path, portrait):
    data = save_video(tmp_path / "a.mkv", [portrait] * 96, g="1").read_bytes()
    start = len(data) * 3 // 10
    (tmp_path / "a.mkv").write_bytes(data[:start] + bytes(start // 3) + data[start + start // 3 :])
    count, error = readable_pages(tmp_path / "a.mkv")
    assert count < 96 and "lost" in error


def test_signed_levels_are_centred(tmp_path, rgb):
    tifffile.imwrite(tmp_path / "a.tif", (rgb.astype(int) * 257 - 32768).astype(np.int16), photometric="rgb")
    assert error_of(tmp_path / "a.tif", rgb) == 0


def test_a_bad_packet_costs_only_its_frame(tmp_path, portrait):
    data = bytearray(save_video(tmp_path / "a.mp4", [portrait] * 24, "libx264", g="1").read_bytes())
    with pytest.importorskip("av").open(tmp_path / "a.mp4") as film:
        start = list(film.demux())[5].pos
    data[start : start + 8] = b"\x7f" * 8
    (tmp_path / "a.mp4").write_bytes(data)
    count, error = readable_pages(tmp_path / "a.mp4")
    assert count == 23 and "lost" in error


def test_a_playlist_leads_nowhere(tmp_path, portrait, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_video("other.ts", [portrait] * 5)
    playlists = {
        "a.ffconcat": "ffconcat version 1.0\nfile other.ts\n",
        "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        assert readable_pages(name) == (0, "not an image or a video, or one whose header is damaged")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_read_after_their_parent_has(saved_forms):
    paths = [path for path in saved_forms if path.suffix != ".mp4"]
    sizes = [read(path).size for path in paths]
    with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, [1]) as pool:
        assert [pixels.numel() for pixels in pool.map_async(fd.read_image, paths).get(120)] == sizes
