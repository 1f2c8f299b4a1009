"""What narrow numbers and a restore cost on the golden rollouts, as shares of the latents' size."""

import torch

from tests.families.wan.goldens import Case
from tests.families.wan.test_golden import CASES
from tests.families.wan.worlds import LOOK, WALK, begin, play, small_checkpoint
from worldserve.families.wan.model import WanModel
from worldserve.runtime.device import Runtime

CPU = torch.device("cpu")
RUNTIMES = {
    "fp32": Runtime(CPU),
    "bf16": Runtime(CPU, torch.bfloat16),
    "bf16, FP8 shelf": Runtime(CPU, torch.bfloat16, fp8_shelf=True),
    "bf16, FP8 linears": Runtime(CPU, torch.bfloat16, fp8_linears=True),
}


def errors(name, runtime):
    case, latents = Case(*name.split("/")), []
    model = case.model(runtime, 1)
    model.open(0, case.start(0))
    for chunk in range(case.chunks):
        model.advance([0], [case.action(0, chunk)])
        latents += [each.latent for each in model.worlds[0].state.past.values()][-3:]
    off = torch.stack(latents) - case.expected
    return float(off.norm() / case.expected.norm()), float(off.abs().max())


def main():
    for label, runtime in RUNTIMES.items():
        shares, largest = zip(*(errors(name, runtime) for name in CASES), strict=True)
        print(f"{label}: {min(shares):.2g} to {max(shares):.2g}; largest value {max(largest):.2g}")
    model = WanModel(small_checkpoint(), RUNTIMES["fp32"], slots=2)
    begin(model, 0)
    play(model, 0, [WALK] * 10)
    begin(model, 1, save=model.save(0))
    went, goes = (play(model, slot, [LOOK] * 10)[0] for slot in range(2))
    print(f"10 chunks after a restore: {(went - goes).norm() / went.norm():.2g}")


if __name__ == "__main__":
    main()
