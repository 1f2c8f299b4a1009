"""Turns the published Wan checkpoints into our folders."""

import re
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from worldserve.errors import WorldserveError
from worldserve.families.wan import checkpoint as layout
from worldserve.families.wan.config import Lora, WanConfig
from worldserve.families.wan.lora import pair_up
from worldserve.families.wan.parts import Parts
from worldserve.families.wan.presets import PRESETS
from worldserve.families.wan.published import PARTS, PUBLISHED, TINY_DECODER_URL, Published
from worldserve.model.family import ImportRequest
from worldserve.model.interface import Image
from worldserve.model.settings import changed
from worldserve.runtime.hub import asking_the_hub, is_hub_id
from worldserve.runtime.torch_files import read_tensors
from worldserve.runtime.weights import reading, require_fit

_WRAPPERS = re.compile(r"_fsdp_wrapped_module\.|_checkpoint_wrapped_module\.|_orig_mod\.")
_ENTRIES = ("generator_ema.", "generator.", "")  # of a training state, the best first


def import_wan(request: ImportRequest) -> layout.Checkpoint:
    preset, name = request.source, request.folder.resolve().name
    published = PUBLISHED.get(preset, Published())
    config = changed(PRESETS[preset].model_copy(update={"name": name}), request.changes)
    repo, file = request.repo or published.repo, request.file or published.file
    if not file:
        raise WorldserveError(f"{preset} has no published weights: name your own with --file")
    image = _start_image(config, request.start_image)
    licence = f"{published.licence} {_card_licence(repo, file)}".strip()
    request.say(f"Licence: {licence or 'that of the files that you gave.'}")

    with reading(_fetch(repo, file)) as path:
        weights = _under(read_tensors(path), published.entries or _ENTRIES, "model.")
        require_fit(weights, layout.empty_network(config))
    wanted = [
        (_fetch(repo, published.lora), own.alpha) for own in config.loras[:1] if published.lora
    ]
    entries, loras = [], []
    for number, (path, alpha) in enumerate([*wanted, *map(_lora_flag, request.lora)], 1):
        with reading(path):
            loras.append(_under(read_tensors(path), ("generator_lora.", ""), "base_model.model."))
            pair_up(loras[-1], weights)
        entries.append(Lora(file=f"lora-{number}.safetensors", alpha=alpha))
    config = config.model_copy(update={"loras": tuple(entries), "licence": licence})
    tiny = _tiny_decoder(config, request.tiny_decoder) if config.decoder == "tiny" else {}
    parts = request.parts or PARTS[config.network.context]
    with reading(Path(parts)) as folder:
        source = parts if is_hub_id(parts) else folder
        encoders = Parts.load(source, config.network, dtype=torch.bfloat16)
    return layout.Checkpoint(config, weights, loras, tiny, encoders, image)


def _start_image(config: WanConfig, path: Path | None) -> Image | None:
    if (config.network.context == "image") != bool(path):
        needs = "takes no" if path else "needs a picture for players who bring none, as"
        raise WorldserveError(f"this world {needs} --start-image")
    if not path:
        return None
    with reading(path):
        return layout.read_start_image(path, config)


def _is_local(repo: str, file: str) -> bool:
    return Path(file).expanduser().exists() or not is_hub_id(repo)


def _fetch(repo: str, file: str) -> Path:
    if _is_local(repo, file):
        own = Path(file).expanduser()
        return own if own.exists() else Path(repo, file).expanduser()
    with asking_the_hub(repo) as hub:
        return Path(hub.hf_hub_download(repo, file))


def _card_licence(repo: str, file: str) -> str:
    if _is_local(repo, file):
        return ""
    with asking_the_hub(repo) as hub:
        card = hub.model_info(repo).card_data
    return f"The model card of {repo} says: {(card and card.license) or 'nothing'}."


def _lora_flag(flag: str) -> tuple[Path, float | None]:
    if match := re.fullmatch(r"(.+)=(-?\d+(\.\d+)?)", flag):
        return Path(match[1]).expanduser(), float(match[2])
    return Path(flag).expanduser(), None


def _under(tensors: dict[str, Tensor], entries: tuple[str, ...], prefix: str) -> dict[str, Tensor]:
    """The first of these entries that is there. Copies, as a pickle's tensors may share memory."""
    tensors = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}
    for entry in entries:
        if names := [name for name in tensors if name.startswith(entry)]:
            return {n.removeprefix(entry).removeprefix(prefix): tensors[n].clone() for n in names}
    raise ValueError(f"it holds no tensors under {entries[0].rstrip('.')!r}")


def _tiny_decoder(config: WanConfig, given: Path | None) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        path = given or Path(folder, "taew2_1.safetensors")
        if not given:
            try:
                torch.hub.download_url_to_file(TINY_DECODER_URL, str(path))
            except OSError as error:
                raise WorldserveError(
                    f"cannot download {TINY_DECODER_URL} ({error}): give it with --tiny-decoder"
                ) from None
        with reading(path):
            empty, found = layout.empty_tiny_decoder(config), read_tensors(path)
            weights = {name: found[name].clone() for name in found if name.startswith("decoder.")}
            for name, wanted in empty.state_dict().items():
                if name.endswith(".conv.weight") and name in weights:  # may grow more than we do
                    weights[name] = weights[name][-len(wanted) :].clone()
            require_fit(weights, empty)
    return weights
