"""A traced graph, loaded into ONNX Runtime, that reads and writes its caller's arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
_LARGEST_STAGED_BYTES = 1 << 14  # copying a smaller input takes less time than binding it


class Traced(NamedTuple):
    model: bytes
    constants: Arrays  # the large ones, as a protobuf holds at most 2 GB
    table: NDArray[np.void]  # a record for each row of the graph's tables; its fields are inputs


class Program:
    """ONNX Runtime fixes a session's threads, so there is a session for one and another for all."""

    def __init__(self, traced: Traced, threads: int) -> None:
        self._traced = traced  # a session may read the constants where they lie
        self._alone = load(traced.model, traced.constants, 1)
        self._shared = load(traced.model, traced.constants, threads) if threads > 1 else self._alone

    def bind(self, all_threads: bool, inputs: Arrays, outputs: Arrays) -> "Call":
        session = self._shared if all_threads else self._alone
        return Call(session, self._traced.table, inputs, outputs)


def load(model: bytes, constants: Arrays, threads: int) -> onnxruntime.InferenceSession:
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
        self,
        session: onnxruntime.InferenceSession,
        table: NDArray[np.void],
        inputs: Arrays,
        outputs: Arrays,
    ) -> None:
        self._session, self._binding = session, session.io_binding()
        self._read = {argument.name for argument in session.get_inputs()}
        self._bound: dict[str, NDArray[Any]] = {}  # the binding has only their addresses
        record = table[:1].copy()
        self._table, self._record = _as_bytes(table), _as_bytes(record)
        self._bind(self._binding.bind_input, {n: record[n][0] for n in table.dtype.names or ()})
        self._bind(self._binding.bind_input, inputs)
        self._bind(self._binding.bind_output, outputs)

    def __call__(self, inputs: Arrays, outputs: Arrays, row: int = 0) -> None:
        """`row` is that of the graph's tables."""
        self._record[0] = self._table[row]
        changed = {}
        for name in self._read.intersection(inputs):
            if (array := inputs[name]).nbytes > _LARGEST_STAGED_BYTES:
                changed[name] = array
            elif name in self._bound:
                self._bound[name][...] = array
            else:
                changed[name] = array.copy()
        self._bind(self._binding.bind_input, changed)
        self._bind(self._binding.bind_output, outputs)
        self._session.run_with_iobinding(self._binding)

    def _bind(self, bind: Callable[..., None], arrays: Arrays) -> None:
        for name, array in arrays.items():
            if self._bound.get(name) is not array:
                self._bound[name] = array
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)


def _as_bytes(records: NDArray[np.void]) -> NDArray[np.uint8]:
    """NumPy would copy a record field by field."""
    return np.frombuffer(records, np.uint8).reshape(len(records), -1)
