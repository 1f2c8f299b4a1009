"""Where each preset's published files are. None of them has been tried."""

from dataclasses import dataclass

PARTS = {
    "text": "Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
    "image": "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
}
TINY_DECODER_URL = (
    "https://raw.githubusercontent.com/madebyollin/taehv/"
    "1f14a568f24bf8811e0a0ac601613e04fc1581e8/safetensors/taew2_1.safetensors"
)


@dataclass(frozen=True)
class Published:
    repo: str = ""
    file: str = ""
    licence: str = ""
    entries: tuple[str, ...] = ()  # of the file, under which the released weights are
    lora: str = ""


def _matrix_game(file: str) -> Published:
    licence = "Matrix-Game 2.0's code is under MIT; its weights are licensed separately."
    return Published("Skywork/Matrix-Game-2.0", file, licence)


PUBLISHED = {
    "longlive": Published(
        "Efficient-Large-Model/LongLive-1.3B",
        "models/longlive_base.pt",
        "LongLive's code is under Apache-2.0. Its weights were once given as CC-BY-NC 4.0, so read "
        "their terms in the model card before any commercial use.",
        ("generator.", ""),
        "models/lora.pt",
    ),
    "self-forcing": Published(
        "gdhe17/Self-Forcing",
        "checkpoints/self_forcing_dmd.pt",
        "Self-Forcing's code is under Apache-2.0; its weights are licensed separately.",
    ),
    "matrix-game-universal": _matrix_game("base_distilled_model/base_distill.safetensors"),
    "matrix-game-gta-drive": _matrix_game("gta_distilled_model/gta_keyboard2dim.safetensors"),
    "matrix-game-templerun": _matrix_game(
        "templerun_distilled_model/templerun_7dim_onlykey.safetensors"
    ),
}
