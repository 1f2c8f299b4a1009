"""One table of failures, for the Python client over gRPC and for the page's through a gateway."""

import asyncio
import json
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import playwright
import pytest

from tests.client.scripted import (
    SEED,
    awaits,
    breaks,
    draws,
    ends,
    hangs_up,
    opens,
    rejects,
    says,
    waits,
)
from tests.e2e import fleet
from worldserve_client import AsyncClient, WorldError

NODE = Path(playwright.__file__).parent / "driver/node"  # Debian's is too old to have WebSocket
FULL, STARTING, FAULT = (
    ends("RESOURCE_EXHAUSTED", 10),
    ends("UNAVAILABLE", 10),
    ends("INTERNAL", 10),
)
UNCAUGHT = breaks("UNKNOWN", "Unexpected <class 'TypeError'>: a bug in the server")
BACKUP = says(backup={"piece": b"backup", "last": True})
PLAYS = [opens("a"), awaits("credit"), draws(1), BACKUP]
GOES_ON = [opens("b", 1), awaits("credit"), draws(2)]
SET_ASIDE = [says(backup={"piece": b"aside", "last": True}), ends("DEADLINE_EXCEEDED", 10)]
ANSWERS_SAVE = [awaits("save"), says(saved={"blob": b"saved"})]
# An `open`, as its world token and its start.
NEW, BY_SEED, BY_BACKUP = ("", None), ("a", SEED), ("a", "backup")
OPEN, AGAIN = ("open", None, "ok"), ("play again", None, "ok")
OPEN_PATIENTLY = "open", {"wait_seconds": 60}, "ok"  # as the page always does


def frame(index, result="ok"):
    return "frame", index, result


def send(**fields):
    return "send", fields, "ok"


@dataclass
class Scenario:
    streams: list  # what the server does
    actions: list  # what the user does: a name, its argument and its result
    opens: list  # all that the server is sent
    resent: dict = field(default_factory=dict)  # on the last stream, before its first credit
    last_open: dict = field(default_factory=dict)  # some of its fields


SCENARIOS = {
    "a newcomer passes full and starting replicas": Scenario(
        [[FULL], [STARTING], [breaks()], PLAYS], [OPEN, frame(1)], [NEW] * 4
    ),
    "a newcomer passes one failing server": Scenario([[FAULT], PLAYS], [OPEN], [NEW] * 2),
    "a newcomer stops at the second failing server": Scenario(
        [[FAULT]], [("open", None, "INTERNAL")], [NEW] * 2
    ),
    **{
        f"a newcomer does not retry {name}": Scenario([[move]], [("open", None, code)], [NEW])
        for name, move, code in [
            ("a bad start", ends("INVALID_ARGUMENT"), "INVALID_ARGUMENT"),
            ("a wrong token", ends("UNAUTHENTICATED"), "UNAUTHENTICATED"),
            ("an error in the model", ends("UNKNOWN"), "UNKNOWN"),
            ("an uncaught error", UNCAUGHT, "UNKNOWN"),
        ]
    },
    **{
        f"it goes on from its backup after {name}": Scenario(
            [[*PLAYS, move], GOES_ON], [OPEN, frame(2)], [NEW, BY_BACKUP]
        )
        for name, move in [
            ("a dead server", breaks()),
            ("a proxy's reset", breaks("INTERNAL")),
            ("a silent end", hangs_up),
            ("a server's fault", FAULT),
            ("an idle spell", ends("DEADLINE_EXCEEDED")),
        ]
    },
    **{
        f"{code} ends the world, and the next is a new one": Scenario(
            [[*PLAYS, move], [opens("b")]], [OPEN, frame(2, code), AGAIN], [NEW, NEW]
        )
        for code, move in [
            *((code, ends(code)) for code in ("ABORTED", "DATA_LOSS", "RESOURCE_EXHAUSTED")),
            ("UNKNOWN", UNCAUGHT),
        ]
    },
    "before its first backup it starts again from the server's seed": Scenario(
        [[opens("a"), draws(1), breaks()], GOES_ON], [OPEN, frame(2)], [NEW, BY_SEED]
    ),
    "half a backup is not used": Scenario(
        [[*PLAYS, says(backup={"piece": b"half"}), breaks()], GOES_ON],
        [OPEN, frame(2)],
        [NEW, BY_BACKUP],
    ),
    "a stopping server's save is used": Scenario(
        [[*PLAYS, says(saved={"blob": b"last", "draining": True})], GOES_ON],
        [OPEN, frame(2)],
        [NEW, ("a", "last")],
    ),
    "a resume waits for room": Scenario(
        [[*PLAYS, breaks()], *[[FULL]] * 9, GOES_ON], [OPEN, frame(2)], [NEW, *[BY_BACKUP] * 10]
    ),
    "a newcomer tries every replica, and then waits in a line": Scenario(
        [*[[FULL]] * 8, [waits(2), waits(1), waits(0), *PLAYS]],
        [OPEN_PATIENTLY, frame(1)],
        [NEW] * 9,
        last_open={"wait": True, "returning": False},
    ),
    "a newcomer whose line ends with its server joins another": Scenario(
        [*[[FULL]] * 8, [waits(1), breaks()], [waits(1), waits(0), *PLAYS]],
        [OPEN_PATIENTLY, frame(1)],
        [NEW] * 10,
    ),
    "one who waits takes room on another replica": Scenario(
        [*[[FULL]] * 8, [waits(1, look_elsewhere=True)], PLAYS],
        [OPEN_PATIENTLY, frame(1)],
        [NEW] * 10,
        last_open={"wait": False},
    ),
    "a resume waits at the front of a line": Scenario(
        [[*PLAYS, breaks()], *[[FULL]] * 8, [waits(1), waits(0), *GOES_ON]],
        [OPEN, frame(2)],
        [NEW, *[BY_BACKUP] * 9],
        last_open={"wait": True, "returning": True},
    ),
    "a game goes on after a wait for its seat": Scenario(
        [[*PLAYS, waits(1), *ANSWERS_SAVE, waits(0), draws(2)]], [OPEN, frame(2)], [NEW]
    ),
    "a game that waits for its seat moves to a replica with room": Scenario(
        [[*PLAYS, waits(1), *ANSWERS_SAVE, waits(1, look_elsewhere=True)], GOES_ON],
        [OPEN, frame(2)],
        [NEW, ("", "saved")],
    ),
    "one who gave way and lost the slot does not return to the front": Scenario(
        [[*PLAYS, waits(1, gave_way="GAVE_WAY_TURN"), *SET_ASIDE], GOES_ON],
        [OPEN, frame(2)],
        [NEW, ("a", "aside")],
        last_open={"returning": False},
    ),
    "with no backups, each replica is asked for the token's world": Scenario(
        [[opens("a", backups=False), draws(1), breaks()], *[[ends("NOT_FOUND")]] * 7, GOES_ON],
        [OPEN, frame(2)],
        [NEW, *[("a", None)] * 8],
    ),
    "a replica with other weights is passed": Scenario(
        [[*PLAYS, breaks()], [ends("INVALID_ARGUMENT")], GOES_ON],
        [OPEN, frame(2)],
        [NEW, BY_BACKUP, BY_BACKUP],
    ),
    **{
        f"a world is gone after eight times {code}": Scenario(
            [[*PLAYS, breaks()], *[[ends(code)]] * 8, [opens("b")]],
            [OPEN, frame(2, code), AGAIN],
            [NEW, *[BY_BACKUP] * 8, NEW],
        )
        for code in ("NOT_FOUND", "INVALID_ARGUMENT")
    },
    "a world that two servers fail on is not taken to a third": Scenario(
        [[*PLAYS, FAULT], [opens("b"), draws(1), BACKUP, FAULT], [opens("c")]],
        [OPEN, frame(2, "INTERNAL"), AGAIN],
        [NEW, BY_BACKUP, NEW],
    ),
    "a new frame between two faults clears the world": Scenario(
        [[*PLAYS, FAULT], [*GOES_ON, FAULT], [opens("c"), draws(3)]],
        [OPEN, frame(3)],
        [NEW, BY_BACKUP, ("b", "backup")],
    ),
    "a frame does not clear a world whose prompt still waits": Scenario(
        [[*PLAYS, awaits("prompt"), FAULT], [*GOES_ON, FAULT]],
        [OPEN, frame(1), send(prompt="poison"), frame(3, "INTERNAL")],
        [NEW, BY_BACKUP],
    ),
    "a stream that keeps breaking is given up": Scenario(
        [[opens("a"), breaks()]], [OPEN, frame(1, "UNAVAILABLE")], [NEW, *[BY_SEED] * 4]
    ),
    "any number of breaks is borne while frames come": Scenario(
        [*([opens("a", n), draws(n + 1), breaks()] for n in range(7)), [opens("a", 7), draws(8)]],
        [OPEN, frame(8)],
        [NEW, *[BY_SEED] * 7],
    ),
    "a request that keeps breaking the stream is refused, and the world goes on": Scenario(
        [
            *([opens("a", n), awaits("restart"), draws(n + 1), breaks()] for n in range(5)),
            [opens("a", 5), awaits("credit"), draws(6)],
        ],
        [OPEN, ("restart", {"seed": 1}, "UNAVAILABLE"), frame(6)],
        [NEW, *[BY_SEED] * 5],
        {"restarts": []},
    ),
    "a restart is sent again": Scenario(
        [[*PLAYS, awaits("restart"), breaks()], [opens("b"), awaits("credit"), opens("b")]],
        [OPEN, ("restart", {"seed": 1}, "ok")],
        [NEW, BY_BACKUP],
        {"restarts": [1]},
    ),
    "a save is asked for again": Scenario(
        [
            [*PLAYS, awaits("save"), breaks()],
            [opens("b"), awaits("save"), says(saved={"blob": b"saved"})],
        ],
        [OPEN, ("save", None, "saved")],
        [NEW, BY_BACKUP],
    ),
    "a refusal goes to the request that it quotes": Scenario(
        [[*PLAYS, rejects("fork", "UNKNOWN"), rejects("restart", "INVALID_ARGUMENT")]],
        [OPEN, ("restart unawaited", {"seed": 1}, "ok"), ("fork", None, "UNKNOWN")],
        [NEW],
    ),
    "a refused save is reported": Scenario(
        [[*PLAYS, rejects("save", "UNKNOWN"), draws(2)]],
        [OPEN, ("save", None, "UNKNOWN"), frame(2)],
        [NEW],
    ),
    "an older server's refusal quotes no request": Scenario(
        [[*PLAYS, rejects("restart", "INVALID_ARGUMENT", quotes_id=False), breaks()], GOES_ON],
        [OPEN, ("restart", {"seed": 1}, "INVALID_ARGUMENT"), frame(2)],
        [NEW, BY_BACKUP],
        {"restarts": []},
    ),
    "keys stay down, a pause stays, and only the last prompt is sent again": Scenario(
        [[*PLAYS, awaits("save"), breaks()], [*GOES_ON, says(saved={"blob": b"saved"})]],
        [
            *(OPEN, send(prompt="rain"), send(prompt="snow"), send(keys=["left"])),
            *(("pause", None, "ok"), ("save", None, "saved")),
        ],
        [NEW, BY_BACKUP],
        {"prompts": ["snow"], "keys": ["left"], "paused": True},
    ),
    **{
        f"an applied prompt {name}": Scenario(
            [
                [*PLAYS, awaits("prompt"), draws(2, prompt_id=1), *backups, breaks()],
                [opens(token, 2), awaits("credit"), draws(3)],
            ],
            [OPEN, send(prompt="snow"), frame(3)],
            [NEW, BY_BACKUP],
            {"prompts": prompts},
        )
        for name, backups, token, prompts in [
            ("is sent again if the backup lacks it", [], "b", ["snow"]),
            ("is not sent again if the backup has it", [BACKUP], "b", []),
            ("is not sent again if the token finds the world", [], "a", []),
        ]
    },
}


def play_in_python(scripted, gateway, token, actions):
    async def perform(world, name, argument):
        match name:
            case "frame":
                while (await world.receive()).index != argument:
                    pass
            case "send":
                world.send(**argument)
            case "pause":
                world.pause()
            case "restart" | "play again":
                await world.restart(**argument or {})
            case "restart unawaited":
                with suppress(TimeoutError):
                    await asyncio.wait_for(world.restart(**argument), 0.01)
            case "save":
                return (await world.save()).decode()
            case "fork":
                await world.fork()
        return "ok"

    async def main():
        results, world = [], None
        async with AsyncClient(scripted.address, token=token) as client:
            for name, argument in actions:
                try:
                    world = world or await client.open(realtime=True, **argument or {})
                    results.append(await perform(world, name, argument))
                except WorldError as error:
                    results.append(error.code)
        return results

    return asyncio.run(main())


def play_in_javascript(scripted, gateway, token, actions):
    job = json.dumps({"url": gateway.url, "token": token, "actions": actions})
    command = [NODE, Path(__file__).with_name("player.mjs"), job]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=60).stdout)


@pytest.fixture(scope="module")
def gateway(scripted):
    with fleet.gateway(scripted.address) as gateway:
        yield gateway


def start_of(opening):
    return opening.start.save.decode() or opening.start.seed or None


def resent_to(call):
    kinds = [request.WhichOneof("kind") for request in call.requests]
    sent = call.requests[: kinds.index("credit")]
    inputs = [each.input for each in sent if each.HasField("input")]
    return {
        "restarts": [each.restart.seed for each in sent if each.HasField("restart")],
        "prompts": [each.prompt for each in inputs if each.HasField("prompt")],
        "keys": inputs[-1].keys,
        "paused": any(each.pause for each in sent),
    }


@pytest.mark.parametrize("play", [play_in_python, play_in_javascript], ids=["python", "javascript"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_both_clients(scripted, gateway, name, play):
    scenario = SCENARIOS[name]
    token, calls = scripted.follow(scenario.streams)
    results = play(scripted, gateway, token, [action[:2] for action in scenario.actions])
    assert results == [action[2] for action in scenario.actions]
    assert [(call.opening.world_token, start_of(call.opening)) for call in calls] == scenario.opens
    if scenario.resent:
        assert resent_to(calls[-1]).items() >= scenario.resent.items()
    assert {
        name: getattr(calls[-1].opening, name) for name in scenario.last_open
    } == scenario.last_open
    assert all(request.id for call in calls for request in call.requests)


@pytest.mark.parametrize(
    ("play", "result", "tries"),
    [(play_in_python, "RESOURCE_EXHAUSTED", 8), (play_in_javascript, "ok", 21)],
    ids=["python raises", "javascript waits"],
)
def test_they_differ_on_purpose_at_a_full_server(scripted, gateway, play, result, tries):
    token, calls = scripted.follow([*[[FULL]] * 20, PLAYS])
    assert (play(scripted, gateway, token, [OPEN[:2]]), len(calls)) == ([result], tries)
