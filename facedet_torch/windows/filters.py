"""The Gabor bank, the directional image, and histograms of oriented gradients."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

ORIENTATIONS = 8
SIGMA = 2 * math.pi
CELL = 3  # pixels a side of a cell of the directional image: one step of the scan
EYE = 15  # the left one's y and x in a large window
EYES_APART = 10  # steps of the scan
HOG_BINS = 18
HOG_CELLS = 10  # a side: 6 px each, which is two steps of the scan
HOG_HALO = 9
HOG_REACH = 2  # steps from a cell, within which its surroundings' energy is taken
HOG_FLOOR = 400  # is added to that energy, so that noise on a blank patch stays small
HOG_CAP = 0.5


def gabor_factors(frequency: float) -> Tensor:
    """(8, 2, L) complex: for each orientation, the x and y factors of one separable Gabor filter.

        ψ(x) = (k²/σ²) · exp(-k²|x|²/2σ²) · exp(i k·x), cut at three standard deviations

    The faster factor is made to sum to zero, which removes the filter's DC term and keeps it separable.
    """
    radius = math.ceil(3 * SIGMA / frequency - 1e-6)
    x = torch.arange(-radius, radius + 1, dtype=torch.float64)
    envelope = frequency / SIGMA * torch.exp(-((frequency * x / SIGMA) ** 2) / 2)
    angle = torch.arange(ORIENTATIONS, dtype=torch.float64) * math.pi / ORIENTATIONS
    wave = frequency * torch.stack([angle.cos(), angle.sin()], 1)
    factors = envelope * torch.exp(1j * wave[..., None] * x)
    faster = F.one_hot(wave.abs().argmax(1), 2)[..., None]
    return factors - faster * envelope * factors.sum(-1, keepdim=True) / envelope.sum()


def separable_weights(factors: Tensor) -> Tensor:
    """Real (2, L, 2K): across and down, each tap's real parts and then its imaginary ones."""
    return torch.cat([factors.real, factors.imag]).permute(1, 2, 0).float().contiguous()


def complex_magnitudes(image: Tensor, weights: Tensor, stride: int) -> Tensor:
    """|image ⋆ ψ| for K separable complex filters, unpadded: (1, 1, H, W) to (1, K, H', W')."""
    across, down = weights.mT
    rows = F.conv2d(image, across[:, None, None].to(memory_format=torch.channels_last), stride=(1, stride))
    parts = down.unflatten(0, (2, -1)).repeat(1, 2, 1)[:, :, None, :, None]
    (ac, bc), (ad, bd) = (F.conv2d(rows, part, stride=(stride, 1), groups=len(part)).chunk(2, 1) for part in parts)
    return torch.hypot(ac - bd, ad + bc)  # (a + ib)(c + id)


def direction_distance(windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float) -> Tensor:
    """The distance of each (B, 60, 60) window's directional image from a template.

    `cells` (T, 2) holds the template's rows and columns, none on the border, and `strokes` (T, 3) holds
    cos 2τ, sin 2τ and a weight; the weights sum to one. Over `blocks`² 2×2 blocks round each cell:

        A = Σgx²   B = Σgy²   C = Σgx·gy   φ = ½·atan2(2C, A - B) + π/2
        m = √((A - B)² + 4C²) / (A + B) · min(1, √((A + B)/n) / contrast)
        distance = Σ w·[m·|sin(φ - τ)| + (1 - m)·2/π]
    """
    windows = windows.float()
    falling = windows[:, 1:, 1:] - windows[:, :-1, :-1]
    rising = windows[:, :-1, 1:] - windows[:, 1:, :-1]
    gx, gy = (falling + rising) / 2, (falling - rising) / 2
    first = first_block(blocks)
    products = torch.stack([gx * gx, gy * gy, gx * gy], 1)[..., first:, first:]
    a, b, c = F.avg_pool2d(products, blocks, CELL)[..., cells[:, 0] - 1, cells[:, 1] - 1].unbind(1)
    energy = (a + b).clamp(min=1e-12)
    length = torch.hypot(a - b, 2 * c)
    weight = length / energy * (energy.sqrt() / contrast).clamp(max=1)
    cosine, sine, share = strokes.T
    agreement = -((a - b) * cosine + 2 * c * sine) / length.clamp(min=1e-12)  # cos 2(φ - τ)
    error = ((1 - agreement) / 2).clamp(min=0).sqrt()
    return ((weight * error + (1 - weight) * (2 / math.pi)) * share).sum(1)


def first_block(blocks: int) -> int:
    """Where the neighbourhood of the first inner cell starts, so as to be centred on that cell."""
    return CELL + 1 - blocks // 2


def oriented_gradients(canvas: Tensor) -> Tensor:
    """HOG (Dalal and Triggs) for a cell of 6 px at every third pixel: (1, 1, H, W) to (1, 18, H/3 - 7, W/3 - 7).

    Each pixel shares its gradient's length between the two nearest of 18 signed directions. A cell is
    divided by the root mean energy of the 18 px round it, and capped. Output (0, 0) is the cell at
    pixel (HOG_HALO, HOG_HALO).
    """
    inner = canvas[0, 0, CELL - 1 : 1 - CELL, CELL - 1 : 1 - CELL]
    gx, gy = inner[1:-1, 2:] - inner[1:-1, :-2], inner[2:, 1:-1] - inner[:-2, 1:-1]
    length, turn = polar(gx, gy)
    rows, columns = gx.shape[0] // CELL, gx.shape[1] // CELL

    def by_block(values: Tensor) -> Tensor:
        return values.view(rows, CELL, columns, CELL).transpose(1, 2).reshape(rows, columns, CELL * CELL)

    length, turn = by_block(length), by_block(turn)
    lower = turn.long()
    upper_share = turn.frac() * length
    # Two turns of bins, folded afterwards, save wrapping every pixel's index.
    blocks = canvas.new_zeros(rows, columns, 2 * HOG_BINS)
    blocks.scatter_add_(2, lower, length - upper_share).scatter_add_(2, lower + 1, upper_share)
    blocks = blocks[..., :HOG_BINS] + blocks[..., HOG_BINS:]
    cells = blocks[:-1] + blocks[1:]
    cells = cells[:, :-1] + cells[:, 1:]
    energy = F.avg_pool2d(torch.linalg.vector_norm(cells, dim=2).square()[None], 2 * HOG_REACH + 1, 1)[0]
    cells = cells[HOG_REACH:-HOG_REACH, HOG_REACH:-HOG_REACH] * (energy + HOG_FLOOR).rsqrt()[..., None]
    return cells.clamp_(max=HOG_CAP).permute(2, 0, 1)[None]


def polar(gx: Tensor, gy: Tensor) -> tuple[Tensor, Tensor]:
    """A gradient's length, and its direction in HOG's bins. A whole turn is added, to keep that positive."""
    return torch.hypot(gx, gy), torch.atan2(gy, gx).mul_(HOG_BINS / (2 * math.pi)).add_(HOG_BINS - 0.5)
