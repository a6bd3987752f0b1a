"""ONNX expressions that read like NumPy. A Python int is an int64, and a float a float32."""

from collections.abc import Mapping, Sequence
from functools import partialmethod
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET = 18
_numbers = count()


class Value:
    """A tensor. `source` is the node, the constant or the input that gives it."""

    __array_ufunc__ = None  # NumPy then leaves `array * value` to this class.

    def __init__(self, name: str, source: Any, needs: Sequence["Value"] = ()) -> None:
        self.name, self.source, self.needs, self.order = name, source, needs, next(_numbers)

    def _left(self, kind: str, other: Any) -> "Value":
        return op(kind, self, other)

    def _right(self, kind: str, other: Any) -> "Value":
        return op(kind, other, self)

    def _reduced(self, kind: str, axis: int = -1, keep: bool = False) -> "Value":
        return op(kind, self, [axis], keepdims=int(keep))

    __add__ = __radd__ = partialmethod(_left, "Add")
    __mul__ = __rmul__ = partialmethod(_left, "Mul")
    __sub__, __rsub__ = partialmethod(_left, "Sub"), partialmethod(_right, "Sub")
    __truediv__, __rtruediv__ = partialmethod(_left, "Div"), partialmethod(_right, "Div")
    __floordiv__, __mod__ = partialmethod(_left, "Div"), partialmethod(_left, "Mod")
    __matmul__, __and__ = partialmethod(_left, "MatMul"), partialmethod(_left, "And")
    __lt__, __le__ = partialmethod(_left, "Less"), partialmethod(_left, "LessOrEqual")
    __gt__, __ge__ = partialmethod(_left, "Greater"), partialmethod(_left, "GreaterOrEqual")
    equals = partialmethod(_left, "Equal")
    at_least = partialmethod(_left, "Max")
    at_most = partialmethod(_left, "Min")
    sum = partialmethod(_reduced, "ReduceSum")
    mean = partialmethod(_reduced, "ReduceMean")
    max = partialmethod(_reduced, "ReduceMax")

    def __invert__(self) -> "Value":
        return op("Not", self)

    def __getitem__(self, index: Any) -> "Value":
        """Rows by their numbers; or a tuple of slices and new axes."""
        if not isinstance(index, tuple):
            return op("Gather", self, index)
        found = self
        for axis, part in enumerate(index):
            if part is None:
                found = op("Unsqueeze", found, [axis])
            elif part != slice(None):
                found = op("Slice", found, [part.start or 0], [part.stop or 2**62], [axis])
        return found

    def floats(self) -> "Value":
        return op("Cast", self, to=TensorProto.FLOAT)

    def ints(self) -> "Value":
        return op("Cast", self, to=TensorProto.INT64)

    def size(self, axis: int) -> "Value":
        return op("Shape", self)[axis]

    def reshaped(self, *shape: Any) -> "Value":
        return op("Reshape", self, _shape(shape))

    def take(self, places: "Value") -> "Value":
        """[N, M] values at [N, P] places."""
        return op("GatherElements", self, places, axis=1)

    def add_at(self, places: "Value", values: "Value", axis: int = 1) -> "Value":
        places = op("Expand", places, op("Shape", values))
        return op("ScatterElements", self, places, values, axis=axis, reduction="add")

    def padded(self, before: int, after: int) -> "Value":
        """Each row, with that many zeros before and after it."""
        return op("Pad", self, [0, before, 0, after])


def constant(given: Any) -> Value:
    if isinstance(given, Value):
        return given
    array, name = np.asarray(given), f"c{next(_numbers)}"
    array = array.astype({"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype))
    return Value(name, numpy_helper.from_array(array, name))


def several(outputs: int, kind: str, *inputs: Any, **attributes: Any) -> list[Value]:
    needs, names = [*map(constant, inputs)], [f"v{next(_numbers)}" for _ in range(outputs)]
    node = helper.make_node(kind, [each.name for each in needs], names, **attributes)
    return [Value(name, node, needs) for name in names]


def op(kind: str, *inputs: Any, **attributes: Any) -> Value:
    return several(1, kind, *inputs, **attributes)[0]


def _shape(sizes: Sequence[Any]) -> Value:
    return op("Concat", *(constant(size)[None,] for size in sizes), axis=0)


def zeros(*shape: Any) -> Value:
    return op("ConstantOfShape", _shape(shape))


def arange(end: Value) -> Value:
    return op("Range", 0, end, 1)


def where(condition: Value, chosen: Any, other: Any) -> Value:
    return op("Where", condition, chosen, other)


def copies(keys: Value) -> Value:
    """For each of [N, M] keys below 2**44, how many of its row are equal to it."""
    *_, same, counts = several(4, "Unique", (keys + arange(keys.size(0))[:, None] * 2**44).reshaped(-1))
    return op("Reshape", counts[same], op("Shape", keys))


def given(name: str, *shape: str) -> Value:
    return Value(name, helper.make_tensor_value_info(name, TensorProto.INT64, shape))


def graph_of(outputs: Mapping[str, tuple[Value, Sequence[str | int]]]) -> GraphProto:
    """The graph of these outputs, each given with its shape, and of all the nodes that they need."""
    reached: dict[int, Value] = {}
    waiting = [value for value, _ in outputs.values()]
    while waiting:
        if id((value := waiting.pop()).source) not in reached:
            reached[id(value.source)] = value
            waiting += value.needs
    sources = [value.source for value in sorted(reached.values(), key=lambda value: value.order)]
    nodes = [each for each in sources if isinstance(each, NodeProto)]
    inputs = [each for each in sources if isinstance(each, ValueInfoProto)]
    constants = [each for each in sources if isinstance(each, TensorProto)]
    nodes += [helper.make_node("Identity", [value.name], [name]) for name, (value, _) in outputs.items()]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, own[1]) for name, own in outputs.items()]
    return helper.make_graph(nodes, "agr_jax", inputs, ends, constants)
