"""The importer, on small files that are laid out as the published ones are said to be."""

import json
from dataclasses import replace

import PIL.Image
import pytest
import torch
from safetensors.torch import save_file

from tests.families.wan.worlds import WALK, begin, play, small_checkpoint
from tests.processes import run
from worldserve import ImportRequest
from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import load_checkpoint
from worldserve.families.wan.importer import import_wan
from worldserve.families.wan.model import WanModel
from worldserve.families.wan.published import PUBLISHED
from worldserve.model.registry import load_model
from worldserve.runtime.device import Runtime

pytestmark = pytest.mark.slow

CPU = Runtime(torch.device("cpu"))


def prefixed(tensors, prefix):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def publish(preset, folder):
    """Returns the checkpoint, the sources that lead to its files, and its sizes as changes."""
    checkpoint, published = small_checkpoint(preset), PUBLISHED.get(preset)
    weights = prefixed(checkpoint.weights, "model.")
    loras = [prefixed(lora, "base_model.model.") for lora in checkpoint.loras]
    path = folder / (published.file if published else "own.safetensors")
    path.parent.mkdir(parents=True, exist_ok=True)
    extra = {}
    if preset == "longlive":
        torch.save({"generator": weights}, path)
        critic = {name: -tensor for name, tensor in loras[0].items()}
        torch.save({"critic_lora": critic, "generator_lora": loras[0]}, folder / published.lora)
    elif preset == "self-forcing":
        wrapped = prefixed(checkpoint.weights, "model._fsdp_wrapped_module.")
        torch.save({"generator": {"model.x": torch.ones(1)}, "generator_ema": wrapped}, path)
    else:
        save_file(weights, path)
    if preset == "dreamforge":
        save_file(loras[0], folder / "mine.safetensors")
        extra = {"file": str(path), "lora": (f"{folder}/mine.safetensors=64",)}
    if checkpoint.start_image is not None:
        PIL.Image.new("RGBA", (300, 500), (90, 90, 90)).save(folder / "start.png")
        extra = {"start_image": folder / "start.png"}
    tiny = checkpoint.tiny_decoder_weights | {"encoder.0.weight": torch.ones(1)}
    tiny["decoder.7.conv.weight"] = torch.cat([-(grow := tiny["decoder.7.conv.weight"]), grow])
    torch.save(tiny, folder / "taew2_1.pth")
    for part in (checkpoint.parts.text_encoder, checkpoint.parts.image_encoder):
        if part:
            part.to(torch.bfloat16)
    checkpoint.parts.write(folder / "parts")
    sources = ImportRequest(
        preset,
        folder.parent / "mine",
        repo=str(folder),
        parts=str(folder / "parts"),
        tiny_decoder=folder / "taew2_1.pth",
        **extra,
    )
    sizes = checkpoint.config.model_dump(mode="json")
    changes = [f"{n}={json.dumps(sizes[n])}" for n in ("network", "world", "tiny_decoder_widths")]
    return checkpoint, sources, changes


@pytest.mark.parametrize("preset", [*PUBLISHED, "dreamforge"])
def test_an_imported_folder_plays_as_its_source_does(preset, tmp_path):
    (original, sources, changes), said = publish(preset, tmp_path / "source"), []
    import_wan(replace(sources, changes=changes, say=said.append)).write(tmp_path / "mine")
    models = WanModel(original, CPU, 1), load_model(str(tmp_path / "mine"), CPU, 1)
    for model in models:
        begin(model, 0)
    (expected, frames), (latents, shown) = (play(model, 0, [WALK] * 2) for model in models)
    assert torch.allclose(latents, expected, atol=1e-4)
    assert abs(shown[-1].image.astype(int) - frames[-1].image).max() <= 1
    assert said[0].startswith("Licence: ")
    with pytest.raises(WorldserveError, match="no game"):
        load_checkpoint(str(tmp_path / "mine"))


def test_the_command_shows_the_licence_and_names_what_is_wrong(tmp_path):
    _, sources, changes = publish("longlive", tmp_path / "source")
    flags = ["--repo", sources.repo, "--parts", sources.parts]
    flags += ["--tiny-decoder", sources.tiny_decoder, *(f"--set={change}" for change in changes)]
    result = run("import", "longlive", tmp_path / "mine", *flags, "--json")
    assert "terms in the model card" in result.stderr
    assert json.loads(result.stdout)["loras"] == 1
    assert "preset's name: longlive" in run("import", PUBLISHED["longlive"].repo, "new").stderr


def test_what_does_not_fit_is_refused_by_name(tmp_path):
    checkpoint, sources, changes = publish("longlive", tmp_path)
    half = dict(list(checkpoint.loras[0].items())[1:])
    save_file(half, tmp_path / "half.safetensors")
    (tmp_path / "empty").mkdir()
    refusals = {
        "do not fit": ("longlive", {}, []),
        "lacks its other half": ("longlive", {"lora": (f"{tmp_path}/half.safetensors",)}, changes),
        "no folder .*vae": ("longlive", {"parts": str(tmp_path / "empty")}, changes),
        "takes no --start-image": ("longlive", {"start_image": tmp_path}, changes),
        "as --start-image": ("matrix-game-universal", {}, []),
        "no published weights": ("dreamforge", {}, []),
        "self_forcing_dmd.pt": ("self-forcing", {}, []),
        "window must hold": ("longlive", {}, ["window=4"]),
        "network.width or world.width": ("longlive", {}, ["world.height=32", "width=48"]),
        "no such field": ("longlive", {}, ["widow=4"]),
    }
    for cause, (preset, given, fields) in refusals.items():
        with pytest.raises(WorldserveError, match=cause):
            import_wan(replace(sources, source=preset, changes=fields, **given))


@pytest.mark.parametrize(
    "file", ["weights.safetensors", "lora-1.safetensors", "text_encoder/model.safetensors"]
)
def test_a_damaged_folder_gets_an_error_that_names_the_place(file, tmp_path):
    small_checkpoint().write(tmp_path)
    save_file({"other": torch.ones(1)}, tmp_path / file)
    with pytest.raises(WorldserveError, match=file.split("/")[0]):
        load_model(str(tmp_path), CPU, 1)
