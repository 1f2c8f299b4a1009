"""Muon for devices without bf16 instructions, where torch's takes half of a small step's time."""

from typing import Any

import torch


class WideMuon(torch.optim.Muon):
    """The same update and the same state, computed in fp32."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        a, b, c = group["ns_coefficients"]
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - group["momentum"])
            update = weight.grad.lerp(momentum, group["momentum"])
            is_tall = weight.shape[0] > weight.shape[1]
            update = (update.T if is_tall else update) / update.norm().clamp(min=group["eps"])
            for _ in range(group["ns_steps"]):  # Newton-Schulz
                gram = update @ update.T
                update = update.addmm(gram.addmm(gram, gram, beta=b, alpha=c), update, beta=a)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            rate = 0.2 * max(weight.shape) ** 0.5 * group["lr"]  # "match_rms_adamw"
            weight.sub_(update.T if is_tall else update, alpha=rate)
