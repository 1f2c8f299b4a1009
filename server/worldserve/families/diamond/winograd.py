"""3x3 convolutions by Winograd's algorithm, for a CPU in fp32.

A CPU runs torch's convolutions at nearly its peak rate, so only fewer multiplications can make
them faster. A tile of 6x6 pixels takes 64 here, in place of 324 (Lavin and Gray, "Fast Algorithms
for Convolutional Neural Networks"). The transforms around them pay only when they are compiled.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldserve.runtime.compiling import COMPILE_OPTIONS

TILE, SPAN = 6, 8  # pixels along a tile's side, and along the side of the input that it reads
FEWEST_PIXELS = 32 * 32  # below this, reading weights that are 7 times as large costs too much
BAND_TILES = 128  # at a time, so that the products stay in the cache


def _evaluation(terms: int) -> Tensor:
    """[8, terms]: a polynomial's value at seven points and at infinity, from its coefficients."""
    points = torch.tensor([1, -1, 0, 2, -2, 0.5, -0.5], dtype=torch.float64)
    return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]])


_INPUT = _evaluation(SPAN).inverse().T.round(decimals=12).tolist()  # the paper's B^T
_OUTPUT = _evaluation(TILE).T.tolist()  # and its A^T


class WinogradConv(nn.Module):
    """Takes the place of a convolution of stride 1. It is fastest on tensors with channels last."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.direct, self._bias = conv, _of_any_size(conv.get_parameter("bias").detach(), 0)

    def forward(self, x: Tensor, activates: bool = False, residual: Tensor | None = None) -> Tensor:
        """conv(x) + residual; or conv(SiLU(x)) + residual, which saves a pass over memory."""
        _, channels, height, width = x.shape
        if height * width < FEWEST_PIXELS:
            y = self.direct.forward(F.silu(x) if activates else x)
            return y if residual is None else y.add_(residual)
        inside, bands = _padded(height, width, channels)
        y = x.new_empty(len(x), height, width, self.direct.out_channels)
        for number, image in enumerate(x):
            if activates:
                torch.ops.aten.silu.out(image, out=inside)
            else:
                inside.copy_(image)
            for rows, band in bands:
                into = y[number, rows]
                pixels = _compiled_convolve()(band, self._filters, self._bias)[: len(into), :width]
                if residual is None:
                    into.copy_(pixels)
                else:
                    torch.add(pixels, residual[number, :, rows].movedim(0, -1), out=into)
        return y.movedim(-1, 1)

    @cached_property
    def _filters(self) -> Tensor:
        """[64, inputs, outputs]. Only layers that meet large images ever need them."""
        taps = self.direct.weight.detach().permute(3, 2, 1, 0).double()
        points = torch.kron(_evaluation(3), _evaluation(3)) @ taps.reshape(9, -1)
        return _of_any_size(points.float().view(-1, *taps.shape[2:]).clone(), 1, 2)


def _convolve(band: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """[rows + 1, 6, columns + 1, 6, C] to [6 rows, 6 columns, outputs]."""
    points = _to_points(band)
    products = torch.bmm(points.view(SPAN**2, -1, band.shape[-1]), filters)
    pixels = _to_pixels(products.view(*points.shape[:-1], -1), bias)
    return pixels.view(TILE * pixels.shape[0], -1, pixels.shape[-1])


def _to_points(band: Tensor) -> Tensor:
    """[8, 8, rows, columns, C], the first axis being across the image and the second down it."""
    rows, columns = band.shape[0] - 1, band.shape[2] - 1
    spans = [divmod(pixel, TILE) for pixel in range(SPAN)]
    down = _mix(_INPUT, [band[tile : tile + rows, at] for tile, at in spans], 0)
    return _mix(_INPUT, [down[:, :, tile : tile + columns, at] for tile, at in spans], 0)


def _to_pixels(points: Tensor, bias: Tensor) -> Tensor:
    """[rows, 6, columns, 6, C]."""
    first, *rest = _mix(_OUTPUT, points.unbind(1), 2).unbind(0)
    return _mix(_OUTPUT, [first + bias, *rest], 3)  # each pixel takes the first point once


def _mix(matrix: list[list[float]], parts: Sequence[Tensor], axis: int) -> Tensor:
    """A product with a small matrix, written out so that it compiles into one vectorised loop."""
    sums = []
    for row in matrix:
        first, *rest = [factor * part for factor, part in zip(row, parts, strict=True) if factor]
        sums.append(sum(rest, first))
    return torch.stack(sums, axis)


@cache
def _compiled_convolve() -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    return torch.compile(_convolve, dynamic=False, options=COMPILE_OPTIONS)


def _of_any_size(tensor: Tensor, *axes: int) -> Tensor:
    """So that all layers share one compiled program."""
    torch._dynamo.maybe_mark_dynamic(tensor, axes)
    return tensor


@lru_cache(64)
def _padded(height: int, width: int, channels: int) -> tuple[Tensor, list[tuple[slice, Tensor]]]:
    """A buffer with a border of zeros: [C, H, W] inside it, and its bands with their pixel rows.

    All layers of one size share it, which is safe because one thread runs the model. A band has
    at least two tiles each way, as a size of one would be compiled for separately.
    """
    rows, columns = (max(2, ceil(side / TILE)) for side in (height, width))
    tiles = torch.zeros(rows + 1, TILE, columns + 1, TILE, channels)
    inside = tiles.view(TILE * (rows + 1), -1, channels)[1 : height + 1, 1 : width + 1]
    count = min(ceil(rows * columns / BAND_TILES), rows // 2)
    bands = [
        (slice(TILE * first, TILE * end), _of_any_size(tiles[first : end + 1].detach(), 0, 2, 4))
        for first, end in pairwise(rows * band // count for band in range(count + 1))
    ]
    return inside.movedim(-1, 0), bands
