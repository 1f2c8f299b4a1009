"""The published models' configs, the DreamForge-World design, and a tiny one for tests."""

from worldserve.families.wan.config import (
    ActionConfig,
    Control,
    Lora,
    NetworkConfig,
    View,
    WanConfig,
    WorldConfig,
)

_FOUR_STEPS, _THREE_STEPS = (1000, 750, 500, 250), (1000, 666, 333)
_PROMPT = "A walk along a forest path on a sunny morning, with light falling through the leaves."


def _keys(first_column: int, **bindings: str) -> tuple[Control, ...]:
    return tuple(
        Control(name=name, bindings=tuple(codes.split()), column=column)
        for column, (name, codes) in enumerate(bindings.items(), first_column)
    )


def _turning(column: int, **bindings: str) -> tuple[Control, ...]:
    """Two keys that stand in for one axis of the mouse: the first is the positive way."""
    return tuple(
        key.model_copy(update={"column": column, "value": value})
        for key, value in zip(_keys(0, **bindings), (0.1, -0.1), strict=True)
    )


def _walking(key_columns: int) -> tuple[Control, ...]:
    return (
        *_keys(0, forward="KeyW", back="KeyS", left="KeyA", right="KeyD"),
        *_turning(key_columns, look_up="ArrowUp", look_down="ArrowDown"),
        *_turning(key_columns + 1, look_right="ArrowRight", look_left="ArrowLeft"),
    )


def _matrix_game(
    mode: str, actions: ActionConfig, steps: tuple[int, ...], window: int, **world: object
) -> WanConfig:
    size = {"title": "Matrix-Game 2.0", "width": 640, "height": 352, "fps": 25}
    return WanConfig(
        name=f"matrix-game-{mode}",
        network=NetworkConfig(
            context="image", context_tokens=257, context_width=1280, actions=actions
        ),
        world=WorldConfig.model_validate(size | world),
        steps=steps,
        window=window,
    )


_LONGLIVE = WanConfig(
    name="longlive",
    network=NetworkConfig(),
    world=WorldConfig(title="LongLive", prompt=_PROMPT),
    loras=(Lora(file="lora-1.safetensors", alpha=256),),
    steps=_FOUR_STEPS,
    window=12,
    sink=3,
)
_DREAMFORGE = _LONGLIVE.model_copy(
    update={
        "name": "dreamforge",
        "network": NetworkConfig(actions=ActionConfig(key_columns=6)),
        "world": WorldConfig(
            title="DreamForge-World",
            prompt=_PROMPT,
            keys=_walking(6),
            views=(View(name="first-person", column=4), View(name="third-person", column=5)),
        ),
        "loras": (Lora(file="lora-1.safetensors", alpha=64),),
    }
)
_TINY_NETWORK = NetworkConfig(
    width=64,
    depth=2,
    heads=2,
    ffn=96,
    time_features=32,
    context_tokens=128,
    context_width=32,
    actions=ActionConfig(blocks=1, heads=2, head_size=16, key_width=8, key_columns=6),
)
PRESETS = {
    config.name: config
    for config in (
        _LONGLIVE,
        WanConfig(
            name="self-forcing",
            network=NetworkConfig(),
            world=WorldConfig(title="Self-Forcing", prompt=_PROMPT),
            steps=_FOUR_STEPS,
            window=21,
        ),
        _matrix_game("universal", ActionConfig(key_columns=4), _THREE_STEPS, 6, keys=_walking(4)),
        _matrix_game(
            "gta-drive",
            ActionConfig(key_columns=2),
            _THREE_STEPS,
            4,
            keys=(
                *_keys(0, forward="KeyW ArrowUp", back="KeyS ArrowDown"),
                *_turning(3, right="KeyD ArrowRight", left="KeyA ArrowLeft"),
            ),
            pitch_per_pixel=0,
        ),
        _matrix_game(
            "templerun",
            ActionConfig(key_columns=7, mouse=False),
            _FOUR_STEPS,
            6,
            keys=_keys(
                1,
                jump="KeyW Space",
                slide="KeyS",
                turn_left="KeyQ",
                turn_right="KeyE",
                left="KeyA",
                right="KeyD",
            ),
            idle_column=0,
        ),
        _DREAMFORGE,
        _DREAMFORGE.model_copy(
            update={
                "name": "dreamforge-tiny",
                "network": _TINY_NETWORK,
                "world": _DREAMFORGE.world.model_copy(update={"width": 96, "height": 64}),
                "loras": (Lora(file="lora-1.safetensors", alpha=4),),
                "tiny_decoder_widths": (16, 16, 8, 8),
            }
        ),
    )
}
