"""Gymnasium environments over lockstep sessions.

`ActionSpace` says what an action is. An observation is a step's last frame, and `info` holds that
frame's named numbers. The reward is the sum of the model's over the step's frames, or 1 for each
frame survived if it gives none. The world's rules end an episode.
"""

from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

from worldserve_client.action_space import ActionSpace
from worldserve_client.blocking import Client
from worldserve_client.frame import Frame
from worldserve_client.requests import Codec

Image: TypeAlias = NDArray[np.uint8]


class WorldEnv(gymnasium.Env[Image, Any]):
    """Further keyword arguments are `Client`'s. `reset`'s options are `World.restart`'s."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        target: str | Client = "localhost:50051",
        *,
        codec: Codec = "raw",
        render_mode: str | None = None,
        combine_keys: bool = False,
        mouse_pixels: float = 0,
        **client_options: Any,
    ) -> None:
        client = Client(target, **client_options) if isinstance(target, str) else target
        self._own_client = client if isinstance(target, str) else None
        self.world = client.open(codec=codec)
        self.frames: list[Frame] = []  # all those of the last step
        self.sent_ahead = 0  # the id of the next step's input, if a vector environment has sent it
        description = self.world.description
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": description.fps}
        shape = description.height, description.width, 3
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.actions = ActionSpace(description, combine_keys, mouse_pixels)
        self.action_space = self.actions.space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        start = dict(options or {})
        if "restore" not in start:
            start.setdefault("seed", int(self.np_random.integers(2**32)))
        frame = self.world.restart(**start)
        return frame.image, dict(frame.info)

    def step(self, action: Any) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        input_id = self.sent_ahead or self.world.send(**self.actions.read(action))
        self.frames = self.world.receive_step(input_id)
        last = self.frames[-1]
        return last.image, _reward(self.frames), last.ended, False, dict(last.info)

    def render(self) -> Any:
        return self.world.frame.image if self.render_mode else None

    def close(self) -> None:
        self.world.close()
        if self._own_client:
            self._own_client.close()


def _reward(frames: list[Frame]) -> float:
    rewards = [frame.reward for frame in frames if frame.reward is not None]
    return float(sum(rewards or [not frame.ended for frame in frames]))


class WorldVectorEnv(SyncVectorEnv):
    """Gymnasium's own vector environment, but it sends every action before it waits for any frame,
    so that the server draws them in batches."""

    def __init__(
        self,
        num_envs: int,
        target: str = "localhost:50051",
        *,
        codec: Codec = "raw",
        render_mode: str | None = None,
        combine_keys: bool = False,
        mouse_pixels: float = 0,
        max_episode_steps: int | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        **client_options: Any,
    ) -> None:
        self._client = client = Client(target, **client_options)
        self._worlds: list[WorldEnv] = []

        def make() -> gymnasium.Env[Image, Any]:
            env = WorldEnv(
                client,
                codec=codec,
                render_mode=render_mode,
                combine_keys=combine_keys,
                mouse_pixels=mouse_pixels,
            )
            self._worlds.append(env)
            # As in `gymnasium.make`, -1 also means no limit.
            return env if max_episode_steps in (None, -1) else TimeLimit(env, max_episode_steps)

        try:
            super().__init__([make] * num_envs, autoreset_mode=autoreset_mode)
        except BaseException:
            client.close()
            raise

    def step(self, actions: Any) -> Any:
        each = iterate(self.action_space, actions)
        inputs = [env.actions.read(action) for env, action in zip(self._worlds, each, strict=True)]
        resets = self._autoreset_envs & (self.autoreset_mode != AutoresetMode.SAME_STEP)
        try:
            for env, given, is_reset in zip(self._worlds, inputs, resets, strict=True):
                env.sent_ahead = 0 if is_reset else env.world.send(**given)
            return super().step(actions)
        finally:
            for env in self._worlds:
                env.sent_ahead = 0

    def close_extras(self, **_: Any) -> None:
        self._client.close()


gymnasium.register(
    "worldserve/World-v0",
    entry_point=f"{__name__}:WorldEnv",
    vector_entry_point=f"{__name__}:WorldVectorEnv",
)
