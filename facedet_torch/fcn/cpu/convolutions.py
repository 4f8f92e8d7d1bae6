"""One task of each kind of convolution, on (H, W, C) float32 maps that are addressed from an arena's start.

3×3 convolutions of step 1 use Winograd's F(4×4, 3×3), which needs a quarter of the multiplications (Lavin and
Gray, 2016).
"""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from facedet_torch.fcn.layers import GREY, PATCH
from facedet_torch.jit.compiling import helper, inlined, kernel
from facedet_torch.jit.simd import cast, lanes_of, load, maximum, register_floats, splat, store

VECTOR = register_floats()
LANES = 16  # of which every layer's channels are a multiple
# Output channels at a time, where a layer has such a multiple. At six positions, that is twelve registers of sums.
WIDE = 2 * VECTOR
TILES = 12  # Winograd tiles in a task
PIXELS = 96  # of a direct convolution in a task
MARGIN = 512  # floats at the arena's start that stay zero, and as many after them that take stray writes
SPECTRA = 36 * VECTOR  # where a task's transformed tiles start in its scratch
_ONE_AXIS = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
WINOGRAD = torch.kron(_ONE_AXIS, _ONE_AXIS)  # from a filter's 9 taps to its 36 points
STEM_COLUMNS = 48  # of patches at a time, which stay in the first-level cache

# A `LayerSpec`, and what `prepare` adds: its input channels, its map's stride and place, and where its weights start.
_LAYER_FIELDS = "source channels kernel step coarser relu is_output inputs stride place weights bias"
LAYER = np.dtype([(name, np.int64) for name in _LAYER_FIELDS.split()])
MAP = np.dtype([("place", np.int64), ("rows", np.int64), ("columns", np.int64)])  # its place is in the arena
NO_LAYER = -1
Record = Any  # one LAYER or MAP, whose fields a kernel reads as attributes


def packed(weight: Tensor, is_winograd: bool) -> Tensor:
    """A layer's weights in the order in which its tasks read them."""
    blocks = weight.unflatten(0, (-1, LANES if len(weight) % WIDE else WIDE))
    if is_winograd:
        return (WINOGRAD @ blocks.permute(3, 4, 0, 2, 1).reshape(9, -1)).flatten()
    return blocks.permute(0, 3, 4, 2, 1).flatten()


@kernel
def aligned(count: int) -> ndarray:
    """Room for `count` floats, from the start of a cache line."""
    floats = np.empty(count + LANES, float32)
    return floats[-np.int64(floats.ctypes.data) // 4 % LANES :]


@kernel
def task_scratch(channels: int) -> ndarray:
    """For any task of layers up to this wide: Winograd's 36 matrices, before and after their products."""
    return aligned(SPECTRA + 2 * 36 * _pitch(channels))


@inlined
def place_of(floats: ndarray, arena: ndarray) -> int:
    """Tasks can also read and write a map that lies outside the arena."""
    return int(np.int64(floats.ctypes.data) - np.int64(arena.ctypes.data)) // 4


@inlined
def _multiply(sums: tuple, values: ndarray, at: tuple, weights: ndarray, first: int, depth: int) -> tuple:
    """Add the product of six rows of `depth` values and a matrix with a column for each lane of the sums."""
    s0, s1, s2, s3, s4, s5 = sums
    v0 = uintp(at[0])
    v1 = uintp(at[1])
    v2 = uintp(at[2])
    v3 = uintp(at[3])
    v4 = uintp(at[4])
    v5 = uintp(at[5])
    for k in range(depth):
        row = load(weights, first + k * lanes_of(s0), s0)
        i = uintp(k)
        s0, s1, s2 = s0 + row * values[v0 + i], s1 + row * values[v1 + i], s2 + row * values[v2 + i]
        s3, s4, s5 = s3 + row * values[v3 + i], s4 + row * values[v4 + i], s5 + row * values[v5 + i]
    return s0, s1, s2, s3, s4, s5


@inlined
def six(first: int, step: int) -> tuple:
    return first, first + step, first + 2 * step, first + 3 * step, first + 4 * step, first + 5 * step


@inlined
def _all(vector: Any) -> tuple:
    return vector, vector, vector, vector, vector, vector


@inlined
def _store_rows(array: ndarray, at: tuple, rows: tuple, floor: float) -> None:
    store(array, at[0], maximum(rows[0], floor))
    store(array, at[1], maximum(rows[1], floor))
    store(array, at[2], maximum(rows[2], floor))
    store(array, at[3], maximum(rows[3], floor))
    store(array, at[4], maximum(rows[4], floor))
    store(array, at[5], maximum(rows[5], floor))


@inlined
def _offsets(offsets: ndarray, first: int, shift: int) -> tuple:
    o = offsets[first:]
    return o[0] + shift, o[1] + shift, o[2] + shift, o[3] + shift, o[4] + shift, o[5] + shift


@helper
def stem_task(
    layer: Record,
    y: int,
    weights: ndarray,
    stem: ndarray,
    planes: ndarray,
    interleaved: int,
    arena: ndarray,
    own: Record,
    scratch: ndarray,
) -> None:
    """One row of patches."""
    place, columns = own.place, own.columns
    run = PATCH * interleaved
    channels = layer.channels
    taps = len(planes) * PATCH
    pitch = STEM_COLUMNS * run + LANES
    for start in range(0, columns, STEM_COLUMNS):
        length = min(STEM_COLUMNS * run, planes.shape[2] - start * run)
        for tap in range(taps):
            row = y * PATCH + tap % PATCH
            done = 0
            if row < planes.shape[1]:
                at = (tap // PATCH * planes.shape[1] + row) * planes.shape[2] + start * run
                for i in range(0, length - LANES + 1, LANES):
                    store(scratch, tap * pitch + i, cast(load(planes, at + i, LANES), float32) - GREY)
                for i in range(length // LANES * LANES, length):
                    scratch[tap * pitch + i] = float32(planes[tap // PATCH, row, start * run + i]) - GREY
                done = length
            for i in range(done, STEM_COLUMNS * run):
                scratch[tap * pitch + i] = 0
        for x in range(start, min(start + STEM_COLUMNS, columns), 6):
            for k in range(0, channels, LANES):
                sums = _all(load(weights, layer.bias + k, LANES))
                for tap in range(taps):
                    patches = six(tap * pitch + (x - start) * run, run)
                    sums = _multiply(sums, scratch, patches, stem, (k * taps + tap * LANES) * run, run)
                at = place + (y * columns + x) * channels + k
                left = columns - x
                o = six(at, channels)
                inside = (
                    at,
                    o[1] if left > 1 else MARGIN,
                    o[2] if left > 2 else MARGIN,
                    o[3] if left > 3 else MARGIN,
                    o[4] if left > 4 else MARGIN,
                    o[5] if left > 5 else MARGIN,
                )
                _store_rows(arena, inside, sums, 0)


@helper
def direct_task(
    layer: Record, task: int, weights: ndarray, arena: ndarray, own: Record, source: Record, offsets: ndarray
) -> None:
    """PIXELS output pixels. Taps outside the map read the arena's zeros."""
    inputs, channels, side, step = layer.inputs, layer.channels, layer.kernel, layer.step
    taps = side * side
    first = task * PIXELS
    padding = (side - 1) // 2
    count = min(PIXELS, own.rows * own.columns - first)
    y, x = divmod(first, own.columns)
    for n in range((count + 5) // 6 * 6):
        for i in range(side):
            for j in range(side):
                row, column = y * step + i - padding, x * step + j - padding
                inside = (row >= 0) & (row < source.rows) & (column >= 0) & (column < source.columns)
                offsets[uintp((i * side + j) * PIXELS + n)] = (
                    source.place + (row * source.columns + column) * inputs if inside else 0
                )
        offsets[taps * PIXELS + n] = own.place + (first + n) * channels if n < count else MARGIN
        y, x = (y, x + 1) if x + 1 < own.columns else (y + 1, 0)
    if channels % WIDE:
        _direct_products(layer, count, weights, arena, offsets, splat(float32(0), LANES))
    else:
        _direct_products(layer, count, weights, arena, offsets, splat(float32(0), WIDE))


@inlined
def _direct_products(layer: Record, count: int, weights: ndarray, arena: ndarray, offsets: ndarray, zeros: Any) -> None:
    """For as many channels at a time as `zeros` has lanes."""
    inputs, taps, lanes = layer.inputs, layer.kernel**2, lanes_of(zeros)
    floor = float32(0 if layer.relu else -np.inf)
    for k in range(0, layer.channels, lanes):
        for n in range(0, count, 6):
            sums = _all(load(weights, layer.bias + k, zeros))
            for tap in range(taps):
                matrix = layer.weights + (k * taps + tap * lanes) * inputs
                sums = _multiply(sums, arena, _offsets(offsets, tap * PIXELS + n, 0), weights, matrix, inputs)
            _store_rows(arena, _offsets(offsets, taps * PIXELS + n, k), sums, floor)


@inlined
def _load_rows(array: ndarray, at: tuple) -> tuple:
    return (
        load(array, at[0], VECTOR),
        load(array, at[1], VECTOR),
        load(array, at[2], VECTOR),
        load(array, at[3], VECTOR),
        load(array, at[4], VECTOR),
        load(array, at[5], VECTOR),
    )


@inlined
def _spread(source: ndarray, at: tuple, target: ndarray, first: int, step: int) -> None:
    """Winograd's input transform along one axis."""
    d0, d1, d2, d3, d4, d5 = _load_rows(source, at)
    even = d4 - d2 * 4
    odd = d3 - d1 * 4
    near = d4 - d2
    far = d3 - d1
    store(target, first, d0 * 4 + (d4 - d2 * 5))
    store(target, first + step, even + odd)
    store(target, first + 2 * step, even - odd)
    store(target, first + 3 * step, near + far * 2)
    store(target, first + 4 * step, near - far * 2)
    store(target, first + 5 * step, d1 * 4 + (d5 - d3 * 5))


@inlined
def transform_tiles(
    arena: ndarray, source: Record, inputs: int, first: int, count: int, scratch: ndarray, pitch: int, offsets: ndarray
) -> None:
    """6×6 tiles, four apart, to 36 matrices of (count, inputs) that lie `pitch` apart."""
    place, rows, columns = source.place, source.rows, source.columns
    for n in range(count):
        top, left = divmod(first + n, (columns + 3) // 4)
        for j in range(6):
            for i in range(6):
                y, x = 4 * top + i - 1, 4 * left + j - 1
                inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
                offsets[6 * j + i] = place + (y * columns + x) * inputs if inside else 0
        for c in range(0, inputs, VECTOR):
            for j in range(6):
                _spread(arena, _offsets(offsets, 6 * j, c), scratch, VECTOR * j, 6 * VECTOR)
            for i in range(6):
                _spread(scratch, six(6 * VECTOR * i, VECTOR), scratch, SPECTRA + 6 * i * pitch + n * inputs + c, pitch)


@inlined
def _gather(source: ndarray, at: tuple) -> tuple:
    """Winograd's output transform along one axis."""
    m0, m1, m2, m3, m4, m5 = _load_rows(source, at)
    plus, minus, wide_plus, wide_minus = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return m0 + plus + wide_plus, minus + wide_minus * 2, plus + wide_plus * 4, minus + m5 + wide_minus * 8


@inlined
def _pitch(channels: int) -> int:
    """From one of the 36 matrices to the next. The extra LANES keep them from sharing cache sets."""
    return TILES * channels + LANES


@inlined
def _winograd_products(layer: Record, count: int, weights: ndarray, scratch: ndarray, zeros: Any) -> None:
    """For as many channels at a time as `zeros` has lanes."""
    inputs, channels = layer.inputs, layer.channels
    products = SPECTRA + 36 * _pitch(inputs)
    for point in range(36):
        for k in range(0, channels, lanes_of(zeros)):
            matrix = layer.weights + (point * channels + k) * inputs
            for n in range(0, count, 6):
                tiles = six(SPECTRA + point * _pitch(inputs) + n * inputs, inputs)
                sums = _multiply(_all(zeros), scratch, tiles, weights, matrix, inputs)
                at = products + point * _pitch(channels) + n * channels + k
                store(scratch, at, sums[0])
                store(scratch, at + channels, sums[1])
                store(scratch, at + 2 * channels, sums[2])
                store(scratch, at + 3 * channels, sums[3])
                store(scratch, at + 4 * channels, sums[4])
                store(scratch, at + 5 * channels, sums[5])


@helper
def winograd_task(
    layer: Record,
    task: int,
    weights: ndarray,
    arena: ndarray,
    own: Record,
    source: Record,
    coarser: Record,
    scratch: ndarray,
    offsets: ndarray,
) -> None:
    """TILES tiles of 4×4 output pixels."""
    inputs, channels, rows, columns = layer.inputs, layer.channels, own.rows, own.columns
    across = (columns + 3) // 4
    count = min(TILES, (rows + 3) // 4 * across - task * TILES)
    in_pitch, out_pitch = _pitch(inputs), _pitch(channels)
    products = SPECTRA + 36 * in_pitch
    transform_tiles(arena, source, inputs, task * TILES, count, scratch, in_pitch, offsets)
    if channels % WIDE:
        _winograd_products(layer, count, weights, scratch, splat(float32(0), LANES))
    else:
        _winograd_products(layer, count, weights, scratch, splat(float32(0), WIDE))
    floor = float32(0 if layer.relu else -np.inf)
    bias_at = layer.bias
    place = own.place
    merges = layer.coarser != NO_LAYER
    for n in range(count):
        top, left = divmod(task * TILES + n, across)
        for i in range(4):
            for j in range(4):
                y, x = 4 * top + i, 4 * left + j
                inside = (y < rows) & (x < columns)
                offsets[4 * i + j] = place + (y * columns + x) * channels if inside else MARGIN
                offsets[16 + 4 * i + j] = (
                    coarser.place + (y // 2 * coarser.columns + x // 2) * channels if inside & merges else 0
                )
        for c in range(0, channels, VECTOR):
            for j in range(6):
                a, b, d, e = _gather(scratch, six(products + j * out_pitch + n * channels + c, 6 * out_pitch))
                store(scratch, VECTOR * j, a)
                store(scratch, VECTOR * (6 + j), b)
                store(scratch, VECTOR * (12 + j), d)
                store(scratch, VECTOR * (18 + j), e)
            bias = load(weights, bias_at + c, VECTOR)
            for i in range(4):
                a, b, d, e = _gather(scratch, six(6 * VECTOR * i, VECTOR))
                # The second half of `offsets` leads to the coarser map, whose pixels each serve two columns.
                first = bias + load(arena, offsets[16 + 4 * i] + c, VECTOR)
                second = bias + load(arena, offsets[18 + 4 * i] + c, VECTOR)
                store(arena, offsets[4 * i] + c, maximum(a + first, floor))
                store(arena, offsets[4 * i + 1] + c, maximum(b + first, floor))
                store(arena, offsets[4 * i + 2] + c, maximum(d + second, floor))
                store(arena, offsets[4 * i + 3] + c, maximum(e + second, floor))
