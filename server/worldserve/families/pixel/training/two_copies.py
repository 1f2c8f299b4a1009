"""The training forward: every frame of a window is asked for at once, given its own past."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, create_mask, flex_attention

from worldserve.families.pixel.config import NetworkConfig
from worldserve.families.pixel.network import rope_for, rotate


class TwoCopies:
    """Runs W - 1 past frames and W noisy frames as one sequence; no frame reads the last past."""

    def __init__(self, config: NetworkConfig, window: int, device: torch.device) -> None:
        self._pasts = pasts = window - 1
        positions = torch.cat([torch.arange(pasts), torch.arange(window)]).to(device)
        self._rope = rope_for(positions, config)
        tokens, memory = config.tokens, config.memory

        def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            reader, read = query // tokens, key // tokens
            age = torch.where(reader < pasts, reader, reader - pasts) - read
            return (reader == read) | ((read < pasts) & (age > 0) & (age <= memory))

        length = len(positions) * tokens
        if device.type == "cuda":  # FlexAttention skips hidden pairs, but has no CPU backward
            blocks = create_block_mask(sees, None, None, length, length, device)
            self._attention = partial(flex_attention, block_mask=blocks)
        else:
            mask = create_mask(sees, 1, 1, length, length, device)
            self._attention = partial(functional.scaled_dot_product_attention, attn_mask=mask)

    def _attend(self, _block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads = (rotate(q, self._rope), rotate(k, self._rope), v)
        attended = self._attention(*(x.to(v.dtype).flatten(1, 2).transpose(1, 2) for x in heads))
        return attended.transpose(1, 2).reshape(v.shape)

    def __call__(
        self,
        network: nn.Module,
        past: Tensor,
        past_levels: Tensor,
        noisy: Tensor,
        levels: Tensor,
        actions: Tensor,
        faces: Tensor,
        controls: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Slopes and last streams. Frames are [B, W, T, P], already mixed with noise."""

        def both(of_past: Tensor, of_noisy: Tensor) -> Tensor:
            return torch.cat([of_past[:, : self._pasts], of_noisy], dim=1)

        slopes, streams = network(
            both(past, noisy),
            both(actions, actions),
            both(past_levels.clamp(min=1e-6), levels),  # a slope divides by its level
            both(torch.zeros_like(faces), faces),
            self._attend,
            both(controls, controls),
        )
        return slopes[:, self._pasts :], streams[:, self._pasts :]
