"""The Wan family's `config.json`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from worldserve.model.description import Key
from worldserve.model.family import FamilyConfig
from worldserve.model.settings import Settings

CHANNELS = 16  # of a latent
CONDITION_CHANNELS = 4 + CHANNELS  # a mask, then the start image's latents
SPACE_STRIDE, TIME_STRIDE = 8, 4  # pixels and pixel frames to a latent's
PATCH = 2
CHUNK = 3  # frames that the published models draw together
TURN_FRAMES = 12  # pixel frames over which the mouse's movement gives its `yaw_per_pixel`
ROWS_A_FRAME = 12  # action rows, one a pixel frame, that a frame reads
BATCH_TOKENS, LARGEST_BATCH = 2048, 8  # one full-size chunk already fills a GPU

Side = Annotated[int, Field(gt=0, multiple_of=SPACE_STRIDE * PATCH)]


class ActionConfig(Settings):
    blocks: PositiveInt = 15  # the first ones have the action module
    heads: PositiveInt = 16
    head_size: int = Field(default=64, ge=8, multiple_of=2)
    key_width: PositiveInt = 128
    key_columns: PositiveInt
    mouse: bool = True

    @property
    def columns(self) -> int:
        """Of an action row: the keyboard's, then pitch and yaw."""
        return self.key_columns + 2 * self.mouse


class NetworkConfig(Settings):
    width: PositiveInt = 1536
    depth: PositiveInt = 30
    heads: PositiveInt = 12
    ffn: PositiveInt = 8960
    time_features: int = Field(default=256, gt=0, multiple_of=2)
    # "image" also adds the start image's latents to the input.
    context: Literal["text", "image"] = "text"
    context_tokens: PositiveInt = 512
    context_width: PositiveInt = 4096
    actions: ActionConfig | None = None

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        if self.actions and self.actions.blocks > self.depth:
            raise ValueError("actions.blocks must be at most depth")
        return self

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def input_channels(self) -> int:
        return CHANNELS + CONDITION_CHANNELS * (self.context == "image")


class Control(Key):
    """While the key is down, it adds `value` to one column of the action rows."""

    column: NonNegativeInt
    value: float = 1.0


class View(Settings):
    """A session's view sets one column of its action rows to 1."""

    name: str
    column: NonNegativeInt


class WorldConfig(Settings):
    title: str
    width: Side = 832
    height: Side = 480
    fps: PositiveFloat = 16.0
    prompt: str = ""  # for a start that brings none
    keys: tuple[Control, ...] = ()
    idle_column: NonNegativeInt | None = None  # if set, one key counts, or else this column is 1
    views: tuple[View, ...] = ()
    pitch_per_pixel: float = 0.001  # of the mouse's movement in `TURN_FRAMES`
    yaw_per_pixel: float = 0.001
    mouse_limit: PositiveFloat = 0.1


class Lora(Settings):
    file: str = Field(pattern=r"^[\w.-]+\.safetensors$")
    alpha: float | None = None  # the update is scaled by alpha / rank; by default, by 1


class WanConfig(FamilyConfig):
    format_version: Literal[1] = 1
    family: Literal["wan"] = "wan"
    licence: str = ""
    network: NetworkConfig
    world: WorldConfig
    loras: tuple[Lora, ...] = ()
    steps: tuple[Annotated[int, Field(gt=0, le=1000)], ...] = Field(min_length=1)
    shift: PositiveFloat = 5.0
    chunk: int = Field(default=CHUNK, ge=1, le=CHUNK)  # frames that a step draws together
    window: PositiveInt  # frames that a chunk sees, with itself and the sink
    sink: NonNegativeInt = 0  # first frames, which never leave the window
    keeps_sink: bool = True  # through a prompt switch; otherwise the latest frames make a new one
    # The sink is never further behind than this. Upstream's default stops at 1,022, and its
    # "infinite attention" is `window - 1`.
    last_position: PositiveInt = 1022
    decoder: Literal["tiny", "vae"] = "tiny"
    tiny_decoder_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (
        256,
        128,
        64,
        64,
    )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.window < self.sink + self.chunk:
            raise ValueError(f"window must hold the sink and a chunk of {self.chunk} frames")
        if self.last_position < self.window - 1:
            raise ValueError("last_position must be at least window - 1")
        world = self.world
        used = [*(key.column for key in world.keys), *(view.column for view in world.views)]
        if max([*used, -1 if world.idle_column is None else world.idle_column]) >= self.columns:
            raise ValueError(f"keys and views must use the {self.columns} columns of an action row")
        return self

    @property
    def columns(self) -> int:
        return self.network.actions.columns if self.network.actions else 0

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        return CHANNELS, self.world.height // SPACE_STRIDE, self.world.width // SPACE_STRIDE

    @property
    def grid(self) -> tuple[int, int]:
        """A frame's rows and columns of tokens."""
        return self.latent_shape[1] // PATCH, self.latent_shape[2] // PATCH

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def chunks_to_fill(self) -> int:
        return -(-self.window // self.chunk)

    @property
    def frames_per_step(self) -> int:
        """Pixel frames."""
        return self.chunk * TIME_STRIDE

    def largest_batch(self, on_gpu: bool) -> int:
        return max(1, min(BATCH_TOKENS // (CHUNK * self.tokens), LARGEST_BATCH))

    @property
    def levels(self) -> list[float]:
        """The noise level of each step, and then 0 for the pass that is remembered."""
        shares = (step / 1000 for step in self.steps)
        return [*(self.shift * u / (1 + (self.shift - 1) * u) for u in shares), 0.0]
