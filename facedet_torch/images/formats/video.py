"""Video frames, by FFmpeg. It gets whatever no other format claims, and finds the container by the content."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy import ndarray

from facedet_torch.errors import InputError, require
from facedet_torch.images.formats import Picture
from facedet_torch.images.geometry import Orientation, pixel_aspect

# Playlists are not among these, and no protocol is allowed, so a file cannot lead FFmpeg to another file or a host.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,asf,mxf,ogg,flv,rm,nut,ivf,wtv,dv,h264,hevc,mpegvideo,m4v,obu,yuv4mpegpipe"
SAFE = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"}
STATE_THEIR_LENGTH = {"mov", "matroska", "mxf", "flv"}  # for the others, FFmpeg estimates it
SLACK_FRAMES = 2
SLACK_SECONDS = 0.2
LARGEST_HEADER = 256  # bytes between two packets


def pictures(file: BinaryIO) -> Iterator[Picture]:
    """Every frame that can be decoded. If some cannot, an error follows the last."""
    av = require("av", "not an image; if it is a video, that", "video")
    try:
        container = av.open(file, container_options=SAFE)
    except (av.FFmpegError, OSError) as error:
        raise InputError("not an image or a video, or one whose header is damaged") from error
    with container:
        if (stream := container.streams.best("video")) is None:
            return
        shape = stream.sample_aspect_ratio or 1
        aspect = pixel_aspect(shape.denominator, shape.numerator)
        start = (container.start_time or 0) / av.time_base  # a player's clock starts here; a broadcast's anywhere
        for frame in _frames(av, container, stream):
            time = math.nan if frame.time is None else frame.time - start
            orientation = _orientation(frame)
            size = orientation.upright_size((frame.width, frame.height))
            yield Picture(size, partial(_convert, frame, orientation), orientation.upright_aspect(aspect), time=time)


def _frames(av: Any, container: Any, stream: Any) -> Iterator[Any]:
    count, end = 0, 0.0
    first_fault = None  # the number of frames before it
    kind = container.format.name.partition(",")[0]
    slack = max(SLACK_SECONDS, SLACK_FRAMES / (stream.average_rate or 1))
    read_to = 0
    has_gap = False
    joined_late = kind == "mpegts"  # a broadcast starts anywhere, and decodes from its first key frame
    for packet in container.demux():
        if (start := packet.pts if packet.pts is not None else packet.dts) is not None:
            # Matroska passes over a broken stretch in silence: both the time and the place in the file jump.
            if kind == "matroska" and count and packet.pos is not None:
                has_gap |= start * packet.time_base > end + slack and packet.pos > read_to + LARGEST_HEADER
            read_to = (packet.pos or 0) + packet.size
            end = max(end, float((start + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        try:
            frames = packet.decode()
            is_faulty = packet.is_corrupt or any(frame.is_corrupt for frame in frames)
        except av.FFmpegError:
            frames = []
            is_faulty = True
        if (is_faulty or has_gap) and first_fault is None and (count or not joined_late):
            first_fault = count
        yield from frames
        count += len(frames)
    length = _stated_seconds(av, container, stream, kind)
    if end < length - slack:
        raise InputError(f"damaged: the video is truncated after {end:.1f} of {length:.1f} seconds")
    if first_fault is not None:
        raise InputError(f"damaged: some frames are lost or corrupt, the first near frame {first_fault}")


def _stated_seconds(av: Any, container: Any, stream: Any, kind: str) -> float:
    if kind == "avi":  # FFmpeg shortens a cut file's duration, but not its count of frames
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base if kind in STATE_THEIR_LENGTH else 0.0


def _orientation(frame: Any) -> Orientation:
    """From the display matrix, which shows the stored (x, y) at (a·x + c·y, b·x + d·y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(a) < abs(b):
        return Orientation(transpose=True, flip_down=b < 0, flip_across=c < 0)
    return Orientation(flip_down=d < 0, flip_across=a < 0)


def _convert(frame: Any, orientation: Orientation, _reduction: int) -> ndarray:
    return orientation.apply(frame.to_ndarray(format="rgb24"))
