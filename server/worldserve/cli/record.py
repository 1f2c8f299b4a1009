import os
import time
from json import loads
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from worldserve.cli import options
from worldserve.errors import WorldserveError
from worldserve.extras import needs_extra

if TYPE_CHECKING:
    from worldserve.model.game_rules import GameRules
    from worldserve.recording.episodes import Recording

DEFAULT_ENV = "FlappyBird-v0"
EnvArguments = Annotated[
    list[str] | None, typer.Option(help="NAME=VALUE for the game, such as is_slippery=false.")
]


def read_env_arguments(pairs: list[str] | None) -> dict[str, Any]:
    """A value is read as JSON, with Python's True, False and None too, and is otherwise text."""
    arguments: dict[str, object] = {}
    for name, equals, text in (pair.partition("=") for pair in pairs or ()):
        if not equals:
            raise WorldserveError(f"--env-arg takes NAME=VALUE, not {name!r}")
        try:
            arguments[name] = loads(
                {"True": "true", "False": "false", "None": "null"}.get(text, text)
            )
        except ValueError:
            arguments[name] = text
    return arguments


def record(
    folder: Annotated[
        Path, typer.Argument(help="For the recording; an unfinished one is resumed.")
    ],
    env: Annotated[str, typer.Option(help="A Gymnasium id.")] = DEFAULT_ENV,
    env_arg: EnvArguments = None,
    policy: Annotated[
        str | None, typer.Option(help="FILE.py:NAME, to play in place of chance.")
    ] = None,
    explore: Annotated[
        float, typer.Option(min=0, max=1, help="The share of its moves left to chance.")
    ] = 0,
    frames: Annotated[int, typer.Option(min=1, help="At least this many.")] = 100_000,
    game_frames: Annotated[int, typer.Option(min=2, help="The longest that a game gets.")] = 400,
    starts: Annotated[int, typer.Option(min=1, help="Openings that its world starts from.")] = 8,
    size: Annotated[int, typer.Option(min=8, max=1024, help="Frame side in pixels.")] = 128,
    workers: Annotated[int, typer.Option(min=1)] = os.cpu_count() or 1,
    seed: options.Seed = 0,
    video: Annotated[
        Path | None,
        typer.Option(help="Convert this video, or a folder of them, in place of playing."),
    ] = None,
    keys: Annotated[
        Path | None, typer.Option(help="Its key log. By default, the .csv of the video's name.")
    ] = None,
    offset: Annotated[float, typer.Option(help="Seconds to add to the log's times.")] = 0,
    fps: Annotated[
        float | None,
        typer.Option(min=0.1, max=1000, help="The world's rate. By default, the video's."),
    ] = None,
    preview_only: Annotated[
        Path | None, typer.Option(help="Write only the preview, to this .mp4 or .gif.")
    ] = None,
    from_dreamer4: Annotated[
        Path | None, typer.Option(help="Convert this TASK.pt and its shards, in place of playing.")
    ] = None,
    action_makes: Annotated[
        Literal["same", "next"] | None, typer.Option(help="There, the frame that action i makes.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Record a Gymnasium game, or convert videos with key logs, as training data."""
    with needs_extra("train"):
        from worldserve.recording import recorder
        from worldserve.recording.episodes import Recording

    began, count, done = time.monotonic(), 0, 0
    figures: dict[str, object] = {}
    if video and (from_dreamer4 or policy or env_arg or env != DEFAULT_ENV):
        raise WorldserveError("--video plays no game: leave out --env, --policy and the like")
    if not video and (keys or offset or fps or preview_only):
        raise WorldserveError("--keys, --offset, --fps and --preview-only need --video")
    if explore and not policy:
        raise WorldserveError("--explore needs --policy: without one, every move is left to chance")
    if video:
        from worldserve.recording.captures.captures import Captures
        from worldserve.recording.captures.preview import PREVIEW_FILE, write_preview

        captures = Captures(video, keys, fps, offset)
        env, frames = captures.rules.title, captures.frame_count
        figures = {"preview": str(preview := preview_only or folder / PREVIEW_FILE)}
        if preview_only:
            write_preview(captures, preview)
            options.print_figures(_contents(captures.rules) | figures, json)
            return
        games = captures.convert(folder, size, game_frames, starts)
    elif from_dreamer4:
        task = recorder.open_dreamer4(from_dreamer4, env, size, action_makes)
        games, frames = recorder.convert_dreamer4(task, folder, env, size, starts), task.frame_count
        figures = {"action_makes": task.alignment, "actions_in_order": str(task.action_rows)}
    else:
        games = recorder.record(
            folder,
            env,
            size=size,
            frames=frames,
            seed=seed,
            workers=workers,
            arguments=read_env_arguments(env_arg),
            game_frames=game_frames,
            starts=starts,
            policy=policy,
            explore=explore,
        )
    with options.progress(env) as show:
        for length in games:
            count, done = count + 1, done + length
            show(min(1, done / frames), f"{count} games")
    if video:
        write_preview(captures, preview)
    rate = done / (time.monotonic() - began)
    figures |= {"games": count, "frames": done, "fps": rate}
    recording = Recording(folder, cache_bytes=0)
    options.print_figures(_contents(recording.header.world) | _events(recording) | figures, json)


def _events(recording: "Recording") -> dict[str, object]:
    """A world can only end, or pay, as its recording shows."""
    rules, games = recording.header.world, [game.without_frames() for game in recording.games]
    endings = sum(bool(game.terminated.any()) for game in games)
    rewards = sum(int(game.rewards.astype(bool).sum()) for game in games)
    return {
        "games_that_ended": endings if rules.has_endings else None,
        "frames_with_a_reward": rewards if rules.has_rewards else None,
    }


def _contents(rules: "GameRules") -> dict[str, object]:
    return {
        "keys": ", ".join(key.name for key in rules.keys) or None,
        "axes": ", ".join(f"{a.name} ({a.low:g} to {a.high:g})" for a in rules.axes) or None,
        "numbers": ", ".join(number.name for number in rules.numbers) or None,
        "world_fps": rules.fps,
    }
