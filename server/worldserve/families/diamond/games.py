"""The Atari games' action sets, and which action a set of held keys means."""

KEYS = ("up", "down", "left", "right", "fire")

_MOVES = ("up", "right", "left", "down", "up right", "up left", "down right", "down left")
# The keys of the emulator's 18 actions, by number.
_ACTION_KEYS = [
    frozenset(keys.split()) for keys in ("", "fire", *_MOVES, *(f"{m} fire" for m in _MOVES))
]
_WITH_ALL_ACTIONS = (
    *("Alien", "BankHeist", "BattleZone", "Boxing", "ChopperCommand", "Frostbite", "Hero"),
    *("Jamesbond", "Kangaroo", "Krull", "PrivateEye", "RoadRunner", "Seaquest"),
)
# The emulator's numbers. The networks know an action by its position in its game's list.
ACTIONS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_WITH_ALL_ACTIONS, tuple(range(18))),
    "Amidar": (*range(6), 10, 11, 12, 13),
    "Assault": (*range(5), 11, 12),
    **dict.fromkeys(("Asterix", "CrazyClimber", "MsPacman"), (0, *range(2, 10))),
    "Breakout": (0, 1, 3, 4),
    **dict.fromkeys(("DemonAttack", "Pong"), (0, 1, 3, 4, 11, 12)),
    "Freeway": (0, 2, 5),
    "Gopher": (*range(5), 10, 11, 12),
    "KungFuMaster": (0, 2, 3, 4, 5, 8, 9, *range(11, 18)),
    "Qbert": tuple(range(6)),
    "UpNDown": (0, 1, 2, 5, 10, 13),
}


def keys_of(game: str) -> list[str]:
    """Only those that do something in this game."""
    return [key for key in KEYS if any(key in _ACTION_KEYS[number] for number in ACTIONS[game])]


def action_for(game: str, held: set[str]) -> int:
    """Of the actions whose keys are all held, the one with most keys, and then the first."""
    needs = [_ACTION_KEYS[number] for number in ACTIONS[game]]
    return needs.index(max((keys for keys in needs if keys <= held), key=len))


def action_table(game: str) -> list[int]:
    """The action for every set of held keys, where bit i of the index is `keys_of(game)[i]`."""
    keys = keys_of(game)
    return [
        action_for(game, {key for bit, key in enumerate(keys) if index >> bit & 1})
        for index in range(1 << len(keys))
    ]
