"""A traced graph, loaded into ONNX Runtime, that reads and writes its caller's arrays."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import onnxruntime
from numpy.typing import NDArray

from worldserve.runtime.onnx.graph import Traced

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
_LARGEST_STAGED_BYTES = 1 << 16  # copying a smaller input takes less time than binding it


class Program:
    """ONNX Runtime fixes a session's threads, so there is a session for one and another for all."""

    def __init__(self, traced: Traced, threads: int) -> None:
        self._traced = traced  # a session may read the constants where they lie
        self._alone = _load(*traced, 1)
        self._shared = _load(*traced, threads) if threads > 1 else self._alone

    def bind(self, all_threads: bool, inputs: Arrays, outputs: Arrays) -> "Call":
        return Call(self._shared if all_threads else self._alone, inputs, outputs)


def _load(model: bytes, constants: Arrays, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    # Idle threads would otherwise spin on the cores that the next graph, or the service, needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in constants.values()]
    options.add_external_initializers(list(constants), values)

    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Call:
    """A graph whose inputs and outputs are bound to contiguous arrays, some of them only once.

    An array may be both an input and an output. Different calls may run side by side.
    """

    def __init__(
        self, session: onnxruntime.InferenceSession, inputs: Arrays, outputs: Arrays
    ) -> None:
        self._session, self._binding = session, session.io_binding()
        self._held = inputs, outputs  # the binding has only their addresses
        self._staged: dict[str, NDArray[Any]] = {}
        self._bind(inputs, outputs)

    def __call__(self, inputs: Arrays, outputs: Arrays) -> None:
        bound = {}
        for name, array in inputs.items():
            if name in self._staged:
                self._staged[name][...] = array
            elif array.nbytes <= _LARGEST_STAGED_BYTES:
                bound[name] = self._staged[name] = array.copy()
            else:
                bound[name] = array
        self._bind(bound, outputs)
        self._session.run_with_iobinding(self._binding)

    def _bind(self, inputs: Arrays, outputs: Arrays) -> None:
        binding = self._binding
        for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
