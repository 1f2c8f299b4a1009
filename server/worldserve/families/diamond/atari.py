"""An Atari game as a world, with its reward and its end."""

import torch
from torch import Tensor

from worldserve import BadInputError, Description, Inputs, Step
from worldserve.families.diamond.checkpoint import Checkpoint
from worldserve.families.diamond.games import action_table, keys_of
from worldserve.families.diamond.model import DiamondModel
from worldserve.model.tensor_model import State


class AtariModel(DiamondModel):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        self.description = Description(
            name=config.name,
            title=f"{config.game} (DIAMOND)",
            width=config.width,
            height=config.height,
            aspect=160 / 210,  # of the emulator's screen
            fps=config.fps,
            keys=keys_of(config.game),
            start_images=config.history,
        )

    def place(self, device: torch.device) -> None:
        super().place(device)
        self.action_table = torch.tensor(action_table(self.config.game), device=device)
        self.key_bits = 2 ** torch.arange(len(self.description.keys), device=device)

    def begin(self, start: State) -> tuple[State, Tensor]:
        frames, actions = start["frames"], start["actions"].long()
        model = self.networks.rew_end_model
        memory = torch.zeros(1, 2, model.hidden, device=self.device)
        for before, action, after in zip(frames, actions, frames[1:], strict=False):  # burn-in
            _, memory = model(before[None], action[None], after[None], memory)
        return {"frames": frames, "actions": actions, "memory": memory[0]}, frames[-1].movedim(
            0, -1
        )

    def step(self, state: State, inputs: Inputs) -> Step:
        action = self.action_table[(inputs.keys * self.key_bits).sum(dim=1)]
        history = self.advance(state, action, inputs)
        before, frame = state["frames"][:, -1], history["frames"][:, -1]
        logits, memory = self.networks.rew_end_model(before, action, frame, state["memory"])
        reward, ended = self.sample_outcome(logits, inputs)
        return Step(history | {"memory": memory}, frame.movedim(1, -1).contiguous(), reward, ended)

    def sample_outcome(self, logits: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The largest logit after Gumbel noise is a sample from the softmax."""
        reward, end = (logits - (-inputs.rand(5).log()).log()).split([3, 2], dim=1)
        return reward.argmax(dim=1).float() - 1, end[:, 1] > end[:, 0]

    def check_state(self, state: State) -> None:
        if ((state["actions"] < 0) | (state["actions"] >= self.config.num_actions)).any():
            raise BadInputError(f"the save holds an action that {self.config.game} does not have")
        if not state["memory"].isfinite().all():
            raise BadInputError("the save holds values that are not finite")
