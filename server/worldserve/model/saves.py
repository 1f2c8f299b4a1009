"""A saved world: a safetensors blob of a JSON header and a family's own arrays."""

import io
from typing import Any, TypeAlias, TypeVar

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from worldserve.errors import BadInputError, explain
from worldserve.model.settings import Settings

Arrays: TypeAlias = dict[str, NDArray[Any]]

# For safetensors' header and for ours, which may hold prompts: parsing a huge one takes long.
MAX_LAYOUT_BYTES, MAX_HEADER_BYTES = 4096, 65_536
MAX_INDEX = 2**53
MAX_SAVE_BYTES = 8 << 20


class Identity(Settings, extra="ignore"):
    model: str
    fingerprint: str


class Header(Identity, extra="forbid"):
    seed: int = Field(ge=0, lt=2**64)
    index: int = Field(ge=0)


Kind = TypeVar("Kind", bound=Header)


def write(header: Header, arrays: Arrays) -> bytes:
    text = np.frombuffer(header.model_dump_json().encode(), dtype=np.uint8)
    return save({"header": text} | {name: np.ascontiguousarray(a) for name, a in arrays.items()})


def add_arrays(blob: bytes, arrays: Arrays) -> bytes:
    try:
        return save(_load(blob) | arrays)
    except (SafetensorError, KeyError, TypeError) as error:
        raise _not_a_save(error) from None


def _load(blob: bytes) -> Arrays:
    if int.from_bytes(blob[:8], "little") > MAX_LAYOUT_BYTES:
        raise TypeError("it does not begin with a header")
    return load(blob)


def _not_a_save(error: Exception) -> BadInputError:
    return BadInputError(f"the save is truncated, or is not a save: {error}")


def read(
    blob: bytes, kind: type[Kind], model: str, fingerprint: str, portable: set[str] | None = None
) -> tuple[Kind, Arrays]:
    """Refuses a save of other weights, unless its arrays are just those named `portable`."""
    try:
        arrays = _load(blob)
        text = arrays.pop("header").tobytes()[:MAX_HEADER_BYTES]
        made_by = Identity.model_validate_json(text)
        if made_by.fingerprint != fingerprint and arrays.keys() != portable:
            raise BadInputError(
                f"the save is from another model: {made_by.model!r} with weights "
                f"{made_by.fingerprint[:8]!r}, where this is {model!r} with {fingerprint[:8]!r}"
            )
        if (header := kind.model_validate_json(text)).index >= MAX_INDEX:
            # Not a rule of the header, or a world that stepped past it could not be written.
            raise BadInputError("the save's index is too large")
        return header, arrays
    except (SafetensorError, KeyError, TypeError) as error:
        raise _not_a_save(error) from None
    except ValueError as error:
        raise BadInputError(f"the save's header is not valid: {explain(error)}") from None


def to_jpeg(picture: NDArray[np.uint8], quality: int) -> bytes:
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(picture), quality, "RGB", "444"))


def read_picture(file: bytes, size: tuple[int, int]) -> NDArray[np.uint8]:
    """One that a backup brings as a file. It must have the world's own width and height."""
    try:
        picture = PIL.Image.open(io.BytesIO(file), formats=["JPEG", "PNG", "WEBP"])
        if picture.info.get("progressive"):  # its scans could take any time
            raise ValueError("it is a progressive JPEG")
        if picture.size == size:
            return np.array(picture.convert("RGB"))
    except Exception as error:  # Pillow's parsers let errors of every type through
        raise BadInputError(f"a frame of the save is damaged: {explain(error)}") from None
    raise BadInputError(
        f"the save is from another model, whose frames are {picture.width} by {picture.height} "
        f"pixels, where this one's are {size[0]} by {size[1]}"
    )
