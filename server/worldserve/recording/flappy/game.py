"""Flappy Bird, as `flappy-bird-gymnasium` plays it."""

import math
from collections.abc import Iterator
from typing import Any

import flappy_bird_gymnasium  # noqa: F401  (importing it registers the environment)
import numpy as np
import PIL.Image
import pygame
from numpy.typing import NDArray

from worldserve.errors import WorldserveError
from worldserve.model.game_rules import GameRules
from worldserve.model.interface import Image
from worldserve.recording.checks.findings import Findings
from worldserve.recording.dreams import Dreamer
from worldserve.recording.episodes import Episode
from worldserve.recording.flappy import checks, sight
from worldserve.recording.flappy.autopilot import (
    BIRD_HEIGHT,
    BIRD_LEFT,
    COLUMN,
    PIPE_WIDTH,
    ROW,
    Autopilot,
)
from worldserve.recording.game import Game
from worldserve.recording.players import Control, Player, View
from worldserve.recording.spaces import Env
from worldserve.worlds.flappy import FLAPPY, NUMBERS, ORANGE

GAP_HEIGHTS, HIGHEST_GAP_ROW, ROWS_BETWEEN_GAPS = 8, 25, 2.5
PIPE_INTERVAL = 36  # frames; every third pipe comes 5 frames later
AFTERMATH_FRAMES = 12


class Flappy(Game):
    die_faces = GAP_HEIGHTS

    def make_env(self, **options: Any) -> Env:
        if self.size != sight.SIZE:
            raise WorldserveError(f"Flappy Bird is recorded at {sight.SIZE} px")
        env = super().make_env(use_lidar=False, disable_env_checker=True)
        game: Any = env.unwrapped
        if sky := game._images["background"]:  # or it is converted anew in every frame
            game._images["background"] = game._surface.copy()
            game._images["background"].blit(sky, (0, 0))
        return env

    def picture(self, env: Env) -> PIL.Image.Image:
        """`render` gives the same pixels, but transposes them twice."""
        game: Any = env.unwrapped
        game._draw_surface(show_score=False, show_rays=False)
        pixels = pygame.image.tobytes(game._surface, "RGBX")
        return PIL.Image.frombytes("RGB", game._surface.get_size(), pixels, "raw", "RGBX")

    def world(self, env: Env) -> GameRules:
        told = {"numbers": NUMBERS, "has_rewards": True, "has_endings": True}
        return FLAPPY.model_copy(update=told | {"environment_arguments": self.arguments})

    def numbers(self, env: Env, observation: Any, info: dict[str, Any]) -> dict[str, float]:
        game: Any = env.unwrapped
        ahead = (pipe for pipe in game._lower_pipes if pipe["x"] + PIPE_WIDTH > BIRD_LEFT)
        pipe = min(ahead, key=lambda pipe: pipe["x"])
        in_view = pipe["x"] < game._screen_width
        return {
            "bird_y": (game._player_y + BIRD_HEIGHT / 2) / ROW,
            # A crash sets the speed to 0, which the frame does not show.
            "bird_speed": math.nan if game._check_crash() else game._player_vel_y / ROW,
            "gap_x": pipe["x"] / COLUMN,
            "gap_y": (pipe["y"] - game._pipe_gap / 2) / ROW if in_view else math.nan,
            "score": info["score"],
        }

    def player(self, rng: np.random.Generator) -> Player:
        """Taps at random while that leaves enough room, until it stops paying attention."""
        pilot = Autopilot()
        room = rng.uniform(-4, 14)  # below 0 it grazes pipes, which shows exactly what is a crash
        attention = 0 if rng.random() < 0.08 else rng.exponential(300)  # frames
        tap_rate = 0.0

        def choose(view: View) -> Control:
            nonlocal attention, tap_rate
            attention -= 1
            if rng.random() < 0.05:
                tap_rate = rng.choice([0, 0, 0.05, 0.1, 0.3, 1])
            action = int(rng.random() < tap_rate)
            if attention > 0:
                clearances = pilot.clearances(view.frame)
                if clearances[action] < min(room, clearances[1 - action]):
                    action = 1 - action
            return Control(pilot.took(action))

        return choose

    def reference(self, rng: np.random.Generator, past: Episode, move: Control) -> Player:
        return checks.piloted((*past.actions[1:].tolist(), move.action))

    def is_lost(self, frame: Image) -> bool:
        """The game lets the bird fly off the top, where no model could follow it."""
        return sight.bird_row(frame) is None

    def aftermath(self, env: Env, rng: np.random.Generator) -> Iterator[tuple[Image, int]]:
        """The game just stops at a crash. A world has to show its end, so the bird vanishes."""
        game: Any = env.unwrapped
        for _ in range(AFTERMATH_FRAMES):
            action = int(rng.random() < 0.15)
            game._player_y = -1000
            game.step(action)
            yield self.look(env), action

    def possible_faces(self, episode: Episode) -> NDArray[np.bool_]:
        possible = super().possible_faces(episode)
        faces = np.arange(self.die_faces)
        born = sight.births(episode.frames)
        for frame in born:
            row = sight.pipes(episode.frames[frame])[-1].gap_top
            height = np.clip(round((row - HIGHEST_GAP_ROW) / ROWS_BETWEEN_GAPS), 0, GAP_HEIGHTS - 1)
            possible[frame] = faces == height
        # Nothing on screen tells whether a pipe will be late, and a model would draw half of one.
        # So where one fails to come, the die was not thrown. In play it always is.
        due = born + PIPE_INTERVAL
        possible[np.setdiff1d(due[due < len(possible)], born)] = False
        return possible

    def rare_frames(self, episode: Episode) -> NDArray[np.bool_]:
        """Where a pipe is born, and where the bird vanishes."""
        rare = super().rare_frames(episode)
        rare[sight.births(episode.frames)] = True
        last_frames = episode.frames[-AFTERMATH_FRAMES:]
        if len(rare) > AFTERMATH_FRAMES and not ORANGE.mask(last_frames[0]).any():
            rare[-AFTERMATH_FRAMES] = True
        return rare

    def own_checks(self, dreamer: Dreamer, games: int, frames: int) -> Findings:
        return checks.run_checks(self, dreamer, games, frames)
