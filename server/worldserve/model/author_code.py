"""Builds the model that the operator names as `file.py:Name` or `package.module:Name`."""

import importlib
import importlib.util
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from pydantic import PydanticUserError, TypeAdapter

from worldserve.errors import WorldserveError, explain
from worldserve.model.interface import SlotModel
from worldserve.model.tensor_model import TensorModel
from worldserve.runtime.device import Runtime

_CODE = re.compile(r"(?P<file>.+\.py)(:(?P<in_file>\w*))?|(?P<module>\w+(\.\w+)*):(?P<name>\w+)")


def names_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name))


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """So that weights which are left random are the same on every server, and saves fit them."""
    on_gpu = torch.cuda.is_initialized()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


def build(
    name: str, runtime: Runtime, slots: int | None, changes: Sequence[str]
) -> TensorModel | SlotModel:
    match = _CODE.fullmatch(name)
    assert match
    with seeded():
        module = _import_file(match["file"]) if match["file"] else _import_module(match["module"])
    kind = _find_class(module, match["in_file"] or match["name"], match["file"] or match["module"])
    if missing := sorted(kind.__abstractmethods__):
        raise WorldserveError(f"{name} must define {' and '.join(missing)}")
    given = () if issubclass(kind, TensorModel) else (runtime, slots)
    arguments = _arguments(kind, given, changes)
    with seeded():
        model: TensorModel | SlotModel = kind(*given, **arguments)
    return model


def find_callable(name: str) -> Callable[..., Any]:
    """A function or a class of the user's, such as a policy."""
    match = _CODE.fullmatch(name)
    if not (match and (attribute := match["in_file"] or match["name"])):
        raise WorldserveError(f"cannot read {name}: write FILE.py:NAME or MODULE:NAME")
    module = _import_file(match["file"]) if match["file"] else _import_module(match["module"])
    if not callable(found := getattr(module, attribute, None)):
        raise WorldserveError(f"{match['file'] or match['module']} has no function {attribute}")
    return found  # type: ignore[no-any-return]


def _import_file(file: str) -> ModuleType:
    """As `python file.py` would, so that it can import the files beside it."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise WorldserveError(f"there is no file {file}")
    name = path.stem
    if taken := sys.modules.get(name):
        if getattr(taken, "__file__", None) == str(path):
            return taken
        name = f"worldserve_model_{name}"  # such as random.py, which must not replace Python's
    _look_in(path.parent)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    _look_in(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # one of its own imports, whose traceback shows which
        raise WorldserveError(
            f"there is no module {name}: install it, or give its path as FILE.py:NAME"
        ) from None


def _look_in(folder: Path) -> None:
    """Last, so that a stray file there cannot replace a library that is imported later."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _find_class(module: ModuleType, name: str | None, where: str) -> type[Any]:
    models = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, TensorModel | SlotModel)
        and value not in (TensorModel, SlotModel)
    }
    if name in models:
        return models[name]
    if name and hasattr(module, name):
        raise WorldserveError(f"{where}:{name} must be a subclass of worldserve.TensorModel")
    if not models:
        raise WorldserveError(f"{where} defines no subclass of worldserve.TensorModel")
    choices = " or ".join(f"{where}:{key}" for key in models)
    raise WorldserveError(
        f"{f'{where} has no {name}' if name else 'name the class'}: try {choices}"
    )


def _arguments(
    kind: Callable[..., object], given: tuple[object, ...], changes: Sequence[str]
) -> dict[str, object]:
    try:
        signature = inspect.signature(kind, eval_str=True)
    except NameError:  # an annotation that only a type checker can see
        signature = inspect.signature(kind)
    arguments = {}
    for name, equals, text in (change.partition("=") for change in changes):
        if not equals:
            raise WorldserveError(f"cannot read --set {name}: write NAME=VALUE")
        try:
            arguments[name] = _value(text, signature.parameters.get(name))
        except ValueError as error:
            raise WorldserveError(f"cannot set {name}: {explain(error)}") from None
    try:
        signature.bind(*given, **arguments)
    except TypeError as error:
        how = (
            "its first arguments are the runtime and the slots"
            if given
            else "--set NAME=VALUE gives its arguments"
        )
        raise WorldserveError(f"cannot build {kind.__name__}: {error}; {how}") from None
    return arguments


def _value(text: str, parameter: inspect.Parameter | None) -> object:
    """Of the parameter's type, or its default's. Without either, JSON if it is that."""
    wanted: Any = parameter and parameter.annotation
    if parameter and wanted is parameter.empty and isinstance(parameter.default, str | bool | Path):
        wanted = Path if isinstance(parameter.default, Path) else type(parameter.default)
    if wanted not in (None, inspect.Parameter.empty, Any):
        with suppress(PydanticUserError):  # a type that pydantic does not know
            adapter = TypeAdapter[object](wanted)
            is_json = wanted is not str and text.startswith(("[", "{"))
            return adapter.validate_json(text) if is_json else adapter.validate_python(text)
    try:
        return json.loads(text)
    except ValueError:
        return text
