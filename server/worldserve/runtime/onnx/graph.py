"""An ONNX graph under construction."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from torch import Tensor

from worldserve.runtime.onnx.program import Traced, load

OPSET, IR_VERSION = 24, 12  # the first with TensorScatter
CONTRIB = "com.microsoft"  # ONNX Runtime's own operators
_LARGEST_INLINE_BYTES = 1024  # shape inference reads small constants from the model itself


class Graph:
    """Names the tensors that pass through torch code. One that no node made is a constant."""

    def __init__(self, int8: bool, largest_weight: int = 63, exact: Iterable[Tensor] = ()) -> None:
        """With `int8`, weights become whole numbers up to `largest_weight`, unless `exact`."""
        self.int8, self.largest_weight, self.exact = int8, largest_weight, set(exact)
        self._names: dict[int, tuple[str, Tensor]] = {}  # holding a tensor keeps its id unique
        self._nodes: dict[str, onnx.NodeProto] = {}  # by each output's name, in running order
        self._constants: dict[str, NDArray[Any]] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}  # of what has been reshaped
        self._inputs: list[onnx.ValueInfoProto] = []
        self._tables: dict[str, Tensor] = {}

    def input(self, name: str, example: Tensor, free_axis: int | None = None) -> Tensor:
        self._inputs.append(_declared(name, example, free_axis))
        self.set_name(example, name)
        return example

    def table(self, name: str, rows: Tensor) -> Tensor:
        """An input that is always one of these rows, and the same row of every table."""
        self._tables[name] = rows
        self.set_name(example := rows[0], name)
        return example

    def depends_on_input(self, value: object) -> bool:
        return id(value) in self._names

    def set_name(self, tensor: Tensor, name: str) -> None:
        self._names[id(tensor)] = name, tensor

    def name(self, value: object) -> str:
        """None is an optional input that is left out."""
        if value is None or isinstance(value, str):
            return value or ""
        if self.depends_on_input(value):
            return self._names[id(value)][0]
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(
            value.numpy() if isinstance(value, Tensor) else value, order="C"
        )
        return name

    def add(self, operator: str, *inputs: object, **attributes: Any) -> str:
        return self.add_many(1, operator, *inputs, **attributes)[0]

    def add_many(self, count: int, operator: str, *inputs: object, **attributes: Any) -> list[str]:
        outputs = [f"{operator}_{len(self._nodes) + index}" for index in range(count)]
        node = helper.make_node(operator, list(map(self.name, inputs)), outputs, **attributes)
        self._nodes |= dict.fromkeys(outputs, node)
        return outputs

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> str:
        """Each node costs a microsecond or two, so views of views are joined, or left out."""
        earlier = self.made_by(tensor, "Reshape")
        source = earlier.input[0] if earlier else self.name(tensor)
        self._shapes.setdefault(self.name(tensor), tuple(tensor.shape))
        return (
            source
            if self._shapes.get(source) == tuple(shape)
            else self.add("Reshape", source, shape)
        )

    def constant(self, name: str) -> NDArray[Any]:
        return self._constants[name]

    def made_by(self, tensor: Tensor | str, operator: str) -> onnx.NodeProto | None:
        is_named = isinstance(tensor, str) or self.depends_on_input(tensor)
        node = self._nodes.get(self.name(tensor)) if is_named else None
        return node if node is not None and node.op_type == operator else None

    def finish(self, outputs: Mapping[str, Tensor | str]) -> Traced:
        """Leaves out whatever the outputs do not need."""
        renamed = {self.name(output): name for name, output in outputs.items()}
        needed, nodes = set(renamed), list[onnx.NodeProto]()
        for name, node in reversed(self._nodes.items()):
            if name == node.output[0] and not needed.isdisjoint(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        for names in (names for node in nodes for names in (node.input, node.output)):
            names[:] = [renamed.get(name, name) for name in names]
        nodes, table = self._tabulate(nodes)
        fields = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(table[name].dtype), table[name].shape[1:]
            )
            for name in table.dtype.names or ()
        ]
        return Traced(*self._model(nodes, self._inputs + fields, outputs), table)

    def _tabulate(
        self, nodes: list[onnx.NodeProto]
    ) -> tuple[list[onnx.NodeProto], NDArray[np.void]]:
        """Works out all that depends on tables alone. Returns the other nodes, and what they read.

        Those are small nodes, but a third of all, and each costs a microsecond or two.
        """
        known, early, late = {"", *self._constants, *self._tables}, [], []
        for node in nodes:
            if known.issuperset(node.input):
                known.update(node.output)
                early.append(node)
            else:
                late.append(node)
        read = {name for node in late for name in node.input}
        names = sorted((known & read) - {"", *self._constants})
        if not names:
            return late, np.zeros(1, [])
        inputs = [_declared(name, rows[0]) for name, rows in self._tables.items()]
        session = load(*self._model(early, inputs, names), threads=1)
        tables = {used.name: self._tables[used.name].numpy() for used in session.get_inputs()}
        rows = [
            tuple(session.run(names, dict(zip(tables, row, strict=True))))
            for row in zip(*tables.values(), strict=True)
        ]
        fields = [(name, part.dtype, part.shape) for name, part in zip(names, rows[0], strict=True)]
        return late, np.array(rows, fields)

    def _model(
        self,
        nodes: list[onnx.NodeProto],
        inputs: list[onnx.ValueInfoProto],
        outputs: Collection[str],
    ) -> tuple[bytes, dict[str, NDArray[Any]]]:
        read = {*outputs, *(name for node in nodes for name in node.input)}
        constants = {name: array for name, array in self._constants.items() if name in read}
        large = {n: array for n, array in constants.items() if array.nbytes > _LARGEST_INLINE_BYTES}
        graph = helper.make_graph(
            nodes,
            "traced",
            [declared for declared in inputs if declared.name in read],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            list(_initializers(constants, large)),
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString(), large


def _declared(name: str, example: Tensor, free_axis: int | None = None) -> onnx.ValueInfoProto:
    shape = ["free" if axis == free_axis else size for axis, size in enumerate(example.shape)]
    return helper.make_tensor_value_info(name, element_type(example), shape)


def element_type(tensor: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(tensor.numpy().dtype)


def _initializers(
    constants: Mapping[str, NDArray[Any]], large: Mapping[str, NDArray[Any]]
) -> Iterable[onnx.TensorProto]:
    for name, array in constants.items():
        if name not in large:
            yield onnx.numpy_helper.from_array(array, name)
            continue
        yield onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
        )
