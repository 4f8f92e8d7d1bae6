"""A trained network as plain convolutions, which is all that a back end has to run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

IMAGE = -1  # as a layer's source
CELL = 32  # the stride of the coarsest map
PATCH = 4  # the first layer's kernel and stride, and the factor between pyramid levels
GREY = 128  # the network sees (pixel - GREY) / CONTRAST
CONTRAST = 64

# What each cell of an output map predicts. Offsets are from the cell's centre, in strides.
LOGIT = 0
CENTRE = 1  # the box's x and y
LOG_SIZE = 3  # its width and height, as logarithms of BOX_UNIT strides
POINTS = 5  # five x y
OUTPUTS = 16  # with one to spare, so that a cell fills a vector
BOX_UNIT = 3.0
MAX_LOG_SIZE = 4


@dataclass(frozen=True)
class LayerSpec:
    """One convolution. Layers are named by their index."""

    source: int
    channels: int
    kernel: int
    step: int = 1
    coarser: int | None = None  # a layer of half the size, enlarged and added
    relu: bool = True
    is_output: bool = False  # the outputs are the last layers, finest first

    @property
    def padding(self) -> int:
        return 1 if self.kernel == 3 else 0

    @property
    def keeps_shape(self) -> bool:
        """Such a layer adds its input in training, and runs by Winograd's method on a CPU."""
        return self.kernel == 3 and self.step == 1


class Layer(NamedTuple):
    spec: LayerSpec
    weight: Tensor
    bias: Tensor


def last_readers(layers: Sequence[Layer]) -> dict[int | None, int]:
    """For each layer that is read, the last layer to read it. After that, its map's memory is free."""
    return {read: index for index, layer in enumerate(layers) for read in (layer.spec.source, layer.spec.coarser)}


def last_reads(layers: Sequence[Layer]) -> list[list[int]]:
    """For each layer, those whose maps it is the last to read."""
    readers = last_readers(layers)
    return [[read for read in range(index) if readers.get(read) == index] for index in range(len(layers))]


def map_strides(specs: Iterable[LayerSpec]) -> dict[int, int]:
    """For each layer, the image's pixels from one of its cells to the next."""
    strides = {IMAGE: 1}
    for index, spec in enumerate(specs):
        strides[index] = strides[spec.source] * spec.step
    return strides


def output_strides(specs: Iterable[LayerSpec]) -> tuple[int, ...]:
    """Those of the output maps, which double up to CELL."""
    return tuple(CELL >> halvings for halvings in reversed(range(sum(spec.is_output for spec in specs))))


class Grid(NamedTuple):
    """The output maps for one size of image."""

    height: int
    width: int
    strides: tuple[int, ...]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each one's rows and columns."""
        return [(covering(self.height, stride), covering(self.width, stride)) for stride in self.strides]

    @property
    def cells(self) -> int:
        return sum([rows * columns for rows, columns in self.shapes])


def covering(length: int, stride: int) -> int:
    """How many cells cover a length. Nothing is negated, since ONNX's division rounds towards zero."""
    return (length + stride - 1) // stride
