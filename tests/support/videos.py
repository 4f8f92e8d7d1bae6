import pytest


def save_video(path, frames, codec="mpeg4", format=None, prepare=lambda stream: None, **options):
    """From PIL images, at 25 a second."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w", format=format) as film:
        stream = film.add_stream(
            codec, 25, options, width=frames[0].width, height=frames[0].height, bit_rate=20_000_000
        )
        prepare(stream)
        for frame in (*map(av.VideoFrame.from_image, frames), None):
            film.mux(stream.encode(frame))
    return path
