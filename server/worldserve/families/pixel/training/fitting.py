"""The config of the world that a recipe makes of a recording."""

from worldserve.errors import WorldserveError, explain
from worldserve.families.pixel.checkpoint import Checkpoint
from worldserve.families.pixel.config import Output, PixelConfig
from worldserve.families.pixel.controls import control_sizes
from worldserve.families.pixel.training.recipes import Recipe
from worldserve.families.pixel.training.targets import survey_outputs
from worldserve.recording.episodes import Recording
from worldserve.recording.game import Game


def require_same_size(source: Checkpoint, recording: Recording) -> None:
    if (size := source.config.network.size) != recording.header.size:
        raise WorldserveError(
            f"the checkpoint's frames are {size} px and the recording's are "
            f"{recording.header.size}: record with --size {size}"
        )


def fit_config(
    name: str, recipe: Recipe, recording: Recording, game: Game, source: Checkpoint | None
) -> PixelConfig:
    header, rules = recording.header, recording.header.world
    if source:
        require_same_size(source, recording)
    if source and recipe.teacher:
        changes = {"name": name, "network": recipe.network, "passes": recipe.passes}
        return source.config.model_copy(update=changes)
    outputs = _outputs(recipe, recording, source)
    if recipe.readout_frames and not outputs:
        raise WorldserveError(f"the recording has none of {list(recipe.outputs)} to learn")
    kinds = {output.kind for output in outputs}
    names = {output.name for output in outputs if output.kind == "info"}
    world = rules.model_copy(
        update={
            "has_rewards": "reward" in kinds,
            "has_endings": "ended" in kinds,
            "numbers": tuple(number for number in rules.numbers if number.name in names),
        }
    )
    sizes = recipe.network.model_dump() | control_sizes(rules, recipe.network.stacked)
    sizes |= {
        "size": header.size,
        "die_faces": game.die_faces if recipe.network.die_faces else 0,
        "gated": recipe.network.gated or bool(source and source.config.network.gated),
        "outputs": outputs,
    }
    try:
        fields = {"name": name, "world": world, "passes": recipe.passes, "network": sizes}
        return PixelConfig.model_validate(fields)
    except ValueError as error:
        raise WorldserveError(f"the recipe does not fit the recording: {explain(error)}") from None


def _outputs(recipe: Recipe, recording: Recording, source: Checkpoint | None) -> tuple[Output, ...]:
    """The source's own if they can say all that the recording does, so that its readout stays."""
    theirs = source.config.network.outputs if source else ()
    if not recipe.trains("readout.place"):
        return theirs
    games = (game.without_frames() for game in recording.games)
    ours = survey_outputs(recording.header.world, games, recipe.outputs)
    is_covered = len(ours) == len(theirs) and all(
        (new.name, new.kind, new.counts) == (old.name, old.kind, old.counts)
        and (not old.values or set() < set(new.values) <= set(old.values))
        for new, old in zip(ours, theirs, strict=True)
    )
    return theirs if is_covered else ours
