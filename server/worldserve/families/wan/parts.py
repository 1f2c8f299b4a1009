"""The models that libraries provide, each in a subfolder as those libraries save it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import diffusers
import torch
import transformers
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from worldserve.families.wan.config import NetworkConfig

_NEEDED = {"text": ("vae", "tokenizer", "text_encoder"), "image": ("vae", "image_encoder")}


@dataclass
class Parts:
    vae: Any
    tokenizer: Any = None
    text_encoder: Any = None
    image_encoder: Any = None

    @classmethod
    def load(cls, source: Path | str, sizes: NetworkConfig, **options: object) -> Self:
        """From a folder or a hub id, in the layout of a diffusers pipeline."""
        safely = {"use_safetensors": True} | options
        loaders: dict[str, tuple[Any, dict[str, object]]] = {
            "vae": (diffusers.AutoencoderKLWan, {"use_safetensors": True}),
            "text_encoder": (transformers.UMT5EncoderModel, safely),
            "image_encoder": (transformers.CLIPVisionModel, safely),
        }
        loaded = {}
        for name in _NEEDED[sizes.context]:
            if isinstance(source, Path) and not (source / name).is_dir():
                raise FileNotFoundError(f"there is no folder {source / name}")
            if name == "tokenizer":
                loaded[name] = load_tokenizer(source)
                continue
            kind, extra = loaders[name]
            loaded[name], report = kind.from_pretrained(
                source, subfolder=name, output_loading_info=True, **extra
            )
            if missing := report["missing_keys"]:  # which the libraries would fill at random
                raise ValueError(f"{name} lacks {len(missing)} tensors, such as {min(missing)}")
        parts = cls(**loaded)
        if (width := (parts.text_encoder or parts.image_encoder).config.hidden_size) != (
            sizes.context_width
        ):
            raise ValueError(f"the encoder is {width} wide, and not {sizes.context_width}")
        if clip := parts.image_encoder and parts.image_encoder.config:
            tokens = (clip.image_size // clip.patch_size) ** 2 + 1
            if tokens != sizes.context_tokens:
                raise ValueError(f"the encoder gives {tokens} tokens, not {sizes.context_tokens}")
        return parts

    @classmethod
    def random(cls, sizes: NetworkConfig, vae_width: int) -> Self:
        """The real classes. An encoder has the width that the network needs, but little depth."""
        parts = cls(diffusers.AutoencoderKLWan(base_dim=vae_width).eval())
        if sizes.context == "text":
            parts.tokenizer = transformers.ByT5Tokenizer()
            config = transformers.UMT5Config(
                vocab_size=len(parts.tokenizer),
                d_model=sizes.context_width,
                d_kv=8,
                d_ff=32,
                num_layers=1,
                num_heads=2,
            )
            parts.text_encoder = transformers.UMT5EncoderModel(config).eval()
        else:
            config = transformers.CLIPVisionConfig(
                hidden_size=sizes.context_width,
                intermediate_size=32,
                num_hidden_layers=2,
                num_attention_heads=2,
                patch_size=14,
            )
            parts.image_encoder = transformers.CLIPVisionModel(config).eval()
        return parts

    def write(self, folder: Path) -> None:
        for field in fields(self):
            if (part := getattr(self, field.name)) is not None:
                with torch.no_grad():
                    part.save_pretrained(folder / field.name)


def load_tokenizer(source: Path | str) -> Any:
    """UMT5's files name T5's class, which would rebuild it with T5's unknown token and no byte
    fallback. transformers has a class for UMT5, but picks it only beside a model's config."""
    named = get_tokenizer_config(source, subfolder="tokenizer").get("tokenizer_class", "")
    is_umt5 = named.startswith("T5Tokenizer")
    kind = transformers.TokenizersBackend if is_umt5 else transformers.AutoTokenizer
    return kind.from_pretrained(source, subfolder="tokenizer", trust_remote_code=False)
