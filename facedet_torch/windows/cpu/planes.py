"""Cutting out a tile of windows, less their best planes. A window's three sums slide on from its neighbour's."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int16, int32, ndarray, uint8, uintp

from facedet_torch.jit.compiling import helper, inlined, kernel
from facedet_torch.jit.simd import cast, from_tuple, load, maximum, minimum, padded, store
from facedet_torch.windows.pyramid import FINE, STEPS

GROUP = 8  # windows in a tile, which go through each step together
SLACK = 64  # bytes after a tile, for vectors that overhang it
RING = 64  # columns whose sums are remembered: a power of two, and no fewer than the largest window has
FRACTION = 22  # bits, in the small window's fixed point
HALF = 15  # bits in the lower half of a remainder
QUOTIENTS, UPPER_HALVES, LOWER_HALVES = range(0, 3 * RING, RING)  # where each starts in `Workspace.rows`
TOTAL, ACROSS, DOWN = range(3)  # a window's ΣI, Σ(uI) and Σ(vI)


class Workspace(NamedTuple):
    """What one thread keeps from tile to tile."""

    column_totals: ndarray  # (RING,): ΣI of the latest columns, by their place on the canvas modulo RING
    column_slopes: ndarray  # (RING,): and their Σ(vI)
    last_corner: ndarray  # (1,): of the window before
    last_sums: ndarray  # (3,): and its sums
    sums: ndarray  # (GROUP, 3): those of the tile's windows
    rows: ndarray  # each row's part of a large window's plane


@kernel
def new_tile(size: int) -> tuple[ndarray, Workspace]:
    workspace = Workspace(
        column_totals=np.zeros(RING, np.int64),
        column_slopes=np.zeros(RING, np.int64),
        last_corner=np.full(1, -FINE, np.int64),
        last_sums=np.zeros(3, np.int64),
        sums=np.zeros((GROUP, 3), np.int64),
        rows=np.empty(3 * RING, int16),
    )
    return np.zeros(GROUP * size**2 + SLACK, uint8), workspace


@helper
def fill(canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, tile: ndarray, workspace: Workspace) -> None:
    """Cut out up to GROUP windows, each as adjacent bytes. `ramp` is the u of `preprocessing`."""
    size = len(ramp)
    pitch = canvas.shape[1]
    if plane:
        _slide(canvas, corners, ramp, workspace)
    for n in range(len(corners)):
        sums = workspace.sums[n, TOTAL], workspace.sums[n, ACROSS], workspace.sums[n, DOWN]
        at = n * size * size
        if not plane:
            for y in range(size):
                store(tile, at + y * size, load(canvas, corners[n] + y * pitch, from_tuple(ramp)))
        elif size == STEPS:
            _subtract_small_plane(canvas, corners[n], ramp, sums, tile, at)
        else:
            _subtract_large_plane(canvas, corners[n], ramp, sums, tile, at, workspace.rows)


@helper
def _slide(canvas: ndarray, corners: ndarray, ramp: tuple, workspace: Workspace) -> None:
    """Fill in `workspace.sums`. Each column that enters a window is summed once, and remembered until it leaves."""
    size = len(ramp)
    pitch = canvas.shape[1]
    column_totals, column_slopes, last_corner, last_sums, sums, _ = workspace
    previous = last_corner[0]
    total, across, down = last_sums[TOTAL], last_sums[ACROSS], last_sums[DOWN]
    for n in range(len(corners)):
        corner = corners[n]
        if not 0 < corner - previous < size:  # no neighbour: slide in from an empty window
            for i in range(RING):
                column_totals[i] = column_slopes[i] = 0
            previous = corner - size
            total = across = down = 0
        for x in range(previous + size, corner + size):
            column = running = 0
            for y in range(size):
                column += canvas[0, uintp(x + y * pitch)]  # a flat index
                running += column
            slope = (size + 1) * column - 2 * running
            leaving, entering = uintp((x - size) & (RING - 1)), uintp(x & (RING - 1))
            across += (size + 1) * column_totals[leaving] + (size - 1) * column - 2 * total
            total += column - column_totals[leaving]
            down += slope - column_slopes[leaving]
            column_totals[entering], column_slopes[entering] = column, slope
        previous = corner
        sums[n, TOTAL], sums[n, ACROSS], sums[n, DOWN] = total, across, down
    last_corner[0] = previous
    last_sums[TOTAL], last_sums[ACROSS], last_sums[DOWN] = total, across, down


@inlined
def _subtract_small_plane(canvas: ndarray, corner: int, ramp: tuple, sums: tuple, tile: ndarray, at: int) -> None:
    """In fixed point. The rounding errors, and the bias of 32 that outweighs them, stay below one part in 53,200."""
    size = len(ramp)
    u = from_tuple(ramp)
    total, across, down = sums
    unit = 2**FRACTION / (size**2 * (size**2 - 1) / 3)
    slope_x, slope_y = int32(np.rint(-across * unit)), int32(np.rint(-down * unit))
    offset = int32((128.5 - total / size**2) * 2**FRACTION) + 32
    shift = padded(u) * slope_x + (offset + slope_y * (1 - size))
    for y in range(size):
        flat = cast(padded(load(canvas, corner + y * canvas.shape[1], u)), int16) + cast(shift >> FRACTION, int16)
        store(tile, at + y * size, cast(minimum(maximum(flat, 0), 255), uint8))  # the next row covers the padding
        shift = shift + 2 * slope_y


@inlined
def _subtract_large_plane(
    canvas: ndarray, corner: int, ramp: tuple, sums: tuple, tile: ndarray, at: int, rows: ndarray
) -> None:
    """A pixel gains its row's quotient, its column's, and a carry. Remainders are compared in halves of 16 bits."""
    size = len(ramp)
    u = from_tuple(ramp)
    total, across, down = sums
    divisor = size**2 * (size**2 - 1)
    quotients, remainders = _divide(128 * divisor, -3 * down, u, divisor)
    room = divisor - 1 - remainders  # what a column's remainder may be without a carry
    store(rows, QUOTIENTS, cast(quotients, int16))
    store(rows, UPPER_HALVES, cast(room >> HALF, int16))
    store(rows, LOWER_HALVES, cast(room & (2**HALF - 1), int16))
    quotients, remainders = _divide(divisor // 2 - (size**2 - 1) * total, -3 * across, u, divisor)
    upper = cast(padded(remainders >> HALF), int16)
    lower = cast(padded(remainders & (2**HALF - 1)), int16)
    columns = cast(padded(quotients), int16)
    for y in range(size):
        carry = upper + (lower > rows[LOWER_HALVES + y]) > rows[UPPER_HALVES + y]
        pixels = cast(padded(load(canvas, corner + y * canvas.shape[1], u)), int16)
        flat = pixels + columns + rows[QUOTIENTS + y] + carry
        store(tile, at + y * size, cast(minimum(maximum(flat, 0), 255), uint8))


@inlined
def _divide(origin: int, slope: int, u: Any, divisor: int) -> tuple[Any, Any]:
    """The floor and the remainder of (origin + slope·u) / divisor. Doubles hold these integers exactly."""
    numerators = cast(u, float64) * slope + origin
    floors = cast(numerators * (1 / divisor) + (1024 + 0.5 / divisor), int32) - 1024  # a cast rounds towards zero
    return floors, cast(numerators - cast(floors, float64) * divisor, int32)
