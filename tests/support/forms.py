"""One picture in every form that the reader takes."""

from importlib.util import find_spec

import numpy as np
from PIL import Image

# For each tag, what a camera did to the upright picture to need it.
STORED = {1: None, 2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
STORED |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}


def save_forms(picture, folder):
    """Each file's path, with whether it is grey and the page that holds the picture."""
    forms, grey, blank = {}, picture.convert("L"), Image.new("RGB", picture.size, "grey")
    levels = np.array(grey)

    def save(name, image, is_grey=False, page=0, **options):
        image.save(folder / name, **options)
        forms[folder / name] = is_grey, page

    for suffix in ("jpg", "png", "tif", "gif", "webp", "avif", "bmp", "ppm", "jp2"):
        save(f"plain.{suffix}", picture)
    save("grey.pgm", grey, True)
    save("really_a_png.JPG", picture, format="PNG")
    save("Zoë 얼굴.png", picture)
    save("progressive.jpg", picture, progressive=True)
    save("palette.png", picture.quantize())
    save("alpha.png", picture.convert("RGBA"))
    save("ink_on_clear.png", Image.merge("LA", [Image.new("L", picture.size), Image.fromarray(255 - levels)]), True)
    save("lzw.tif", picture, compression="tiff_lzw")
    save("lab.tif", picture.convert("LAB"))
    for suffix in ("jpg", "tif"):
        save(f"cmyk.{suffix}", picture.convert("CMYK"))
    for suffix in ("png", "tif", "pgm", "jp2"):
        save(f"sixteen.{suffix}", Image.fromarray(levels.astype(np.uint16) * 257), True)
    save("twelve.tif", Image.fromarray(levels.astype(np.uint16) * 16), True)
    save("big_endian.tif", Image.fromarray((levels.astype(np.uint16) * 257).astype(">u2")), True)
    save("white_is_zero.tif", Image.fromarray((255 - levels).astype(np.uint16) * 257), True, tiffinfo={262: 0})
    save("float.tif", Image.fromarray(levels.astype(np.float32) / 255), True)
    save("float255.tif", Image.fromarray(levels.astype(np.float32)), True)
    for suffix in ("tif", "gif"):
        save(f"pages.{suffix}", blank, page=1, save_all=True, append_images=[picture])
    for tag, method in STORED.items():
        exif = Image.Exif()
        exif[274] = tag
        for suffix, image in (("jpg", picture), ("png", picture), ("webp", picture), ("avif", picture), ("tif", grey)):
            save(
                f"tag{tag}.{suffix}",
                image.transpose(Image.Transpose[method]) if method else image,
                image is grey,
                exif=exif.tobytes(),
            )
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.from_pillow(picture).save(folder / "phone.heic")
        forms[folder / "phone.heic"] = False, 0
    if find_spec("pypdfium2"):
        save("pages.pdf", blank, page=1, save_all=True, append_images=[picture], resolution=200)
    if find_spec("av"):
        import av

        with av.open(folder / "film.mp4", "w") as film:
            stream = film.add_stream("mpeg4", 25, width=picture.width, height=picture.height, bit_rate=20_000_000)
            for frame in (*map(av.VideoFrame.from_image, (blank, picture)), None):
                film.mux(stream.encode(frame))
        forms[folder / "film.mp4"] = False, 1
    return forms
