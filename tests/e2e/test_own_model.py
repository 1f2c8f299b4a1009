"""What "Serve your own model" and "Model families" show, taken from the pages themselves."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.processes import figures, run, serve, wait_until
from tests.wire import Cable, port_of
from worldserve_client import Client, InvalidRequestError, WorldError

ROOT = Path(__file__).parents[2]
PLAIN = "--no-compile", "--device", "cpu"


def blocks(page):
    return re.findall(
        r"```(?:python|toml)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL
    )


@pytest.fixture
def folder(tmp_path):
    """The pages' files, as a reader would save them."""
    (tmp_path / "drift.py").write_text(blocks("own-model.md")[0])
    for block in blocks("families.md"):
        (tmp_path / block.split()[1]).write_text(block)
    return tmp_path


def test_the_pages_example_is_the_tested_file_and_is_short():
    example = (ROOT / "docs/examples/drift.py").read_text()
    assert blocks("own-model.md")[0] == example
    assert len(example.splitlines()) <= 40


@pytest.mark.slow
def test_the_example_plays_forks_saves_and_outlives_its_server(folder, capsys):
    model = "drift.py:Drift", "--set", "hidden=8", *PLAIN
    with (
        serve(*model, cwd=folder) as doomed,
        serve(*model, cwd=folder) as steady,
        Cable(port_of(doomed.address)) as cable,
        Client(cable.address) as client,
        Client(steady.address) as other,
    ):
        exec(blocks("own-model.md")[1].replace("localhost:50051", steady.address), {})
        assert capsys.readouterr().out == "(48, 64, 3) 1.0 False {'x': 1.0}\n"
        world, reference = (each.open(seed=3, codec="raw") for each in (client, other))
        for number in range(120):  # past its first backup
            keys = [["left"], ["right"], []][number % 3]
            assert world.step(keys).data == reference.step(keys).data
        twin, restored = reference.fork(), other.open(restore=world.save(), codec="raw")
        cable.target = port_of(steady.address)
        doomed.process.kill()
        frames = [
            [each.step(["right"]) for _ in range(31)] for each in (world, reference, twin, restored)
        ]
        assert len({b"".join(frame.data for frame in run) for run in frames}) == 1
        assert [(each.ended, each.info["x"]) for each in frames[0][-2:]] == [
            (False, 30),
            (True, 31),
        ]


@pytest.mark.slow
def test_an_exception_fails_one_request_or_session_while_others_play():
    with (
        serve("tests.model.examples:Buggy", *PLAIN, cwd=ROOT) as server,
        Client(server.address) as client,
    ):
        bystander, culprit, diverging = client.open(realtime=True), client.open(), client.open()
        with pytest.raises(WorldError, match="AssertionError: an unlucky seed"):
            client.open(seed=13)
        culprit.step(), diverging.step()
        with pytest.raises(WorldError, match="an unlucky seed"):
            culprit.restart(seed=13)
        assert culprit.step().index == 2
        with pytest.raises(WorldError, match="KeyError: 'a wrong key'"):
            culprit.step(["bug"])
        with pytest.raises(WorldError, match=r"no longer finite, in state\['x'\]"):
            diverging.step(["nan"])
        assert [bystander.receive().index for _ in range(30)] == list(range(1, 31))
        assert server.log.count('raise KeyError(\\"a wrong key\\")') == 1
        assert server.metric("worldserve_endings_total", reason="model_error") == 2
        wait_until(lambda: server.metric("worldserve_sessions") == 1)


@pytest.mark.slow
def test_an_exception_at_start_up_names_the_authors_line(folder):
    (folder / "typo.py").write_text(
        blocks("own-model.md")[0].replace('state["x"] +', 'state["y"] +')
    )
    result = run("serve", "typo.py:Drift", "--port", 0, "--grpc-port", 0, *PLAIN, cwd=folder)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (
        1,
        "worldserve: the model failed to start: KeyError: 'y' (typo.py:29, in step)",
    )


@pytest.mark.slow
def test_a_slot_model_with_two_methods_is_served(folder):
    with serve("lamp.py:Lamp", cwd=folder) as server, Client(server.address) as client:
        world = client.open(seed=100, codec="raw")
        assert world.step(["up"]).image.max() == 108
        for call in (world.save, world.fork):
            with pytest.raises(InvalidRequestError, match="cannot save or fork"):
                call()
        assert world.step().image.max() == 107
        assert server.metric("worldserve_sessions") == 1


@pytest.mark.slow
def test_a_family_in_another_package_works_after_pip_install(folder, tmp_path_factory):
    site, checkpoint = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("checkpoint")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, folder]
    subprocess.run(install, check=True)
    env = {"PYTHONPATH": ":".join([str(site), *sys.path])}
    bench = figures("bench", "drift-small", "--set", "hidden=4", "--seconds", 0, *PLAIN, env=env)
    assert bench["session_mb"] == (4 * 4 + 8) / 1e6
    assert bench["speedup_vs_plain"] > 0

    config = {"family": "drift", "name": "mine", "hidden": 2}
    (checkpoint / "config.json").write_text(json.dumps(config))
    weights = {name: 0 * value for name, value in torch.nn.GRUCell(4, 2).state_dict().items()}
    save_file(weights, checkpoint / "cell.safetensors")
    save_file(torch.nn.Linear(2, 144).state_dict(), checkpoint / "decoder.safetensors")
    with serve(checkpoint, *PLAIN, env=env) as server, Client(server.address) as client:
        worlds = [client.open(seed=seed, codec="raw") for seed in (1, 2)]
        assert not np.array_equal(*(world.frame.image for world in worlds))
        # With these weights the memory only fades, so all worlds end up alike.
        assert np.array_equal(*([w.step() for _ in range(40)][-1].image for w in worlds))
