"""dlib's face ResNet, rebuilt as an ONNX graph from dlib's own file of weights.

dlib's wheels have no BLAS, and take many times longer to give the same numbers. The file is known
by its hash, so only the weights are read from it, and the shape of the network is written here.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._extras import require

SIDE = 150
DIM = 128

_MEAN_COLOUR = (122.782, 117.001, 104.298)
# The channels of each stage and its number of blocks. Each but the first starts by halving.
_STAGES = ((32, 3), (64, 4), (128, 3), (256, 3), (256, 1))
_LAYER_WITH_WEIGHTS = re.compile(rb"\x01\x05con_4|\x01\x07affine_|\x01\x04fc_2")


def as_onnx(weights: bytes) -> bytes:
    """A network from RGB `chips` of shape (1, 3, 150, 150), 0 to 255, to shape (1, 128)."""
    graph = _Graph(_parameters(weights))
    flow = graph.node("Sub", "chips", graph.constant(np.reshape(_MEAN_COLOUR, (3, 1, 1))))
    flow = graph.node("Div", flow, graph.constant(np.array(256.0)))
    flow = graph.node("Relu", graph.convolve(flow, 3, 32, kernel=7, stride=2))
    flow = graph.node("MaxPool", flow, kernel_shape=(3, 3), strides=(2, 2))
    channels, side = 32, 35
    for stage, (wider, blocks) in enumerate(_STAGES):
        for block in range(blocks):
            halves = stage > 0 and block == 0
            branch = graph.convolve(flow, channels, wider, stride=2 if halves else 1)
            branch = graph.convolve(graph.node("Relu", branch), wider, wider)
            if halves:
                # dlib adds tensors of different shapes by filling the smaller with zeros.
                flow = graph.node("AveragePool", flow, kernel_shape=(2, 2), strides=(2, 2))
                flow = graph.pad(flow, channels=wider - channels)
                branch = graph.pad(branch, side=side // 2 - (side - 1) // 2)
                channels, side = wider, side // 2
            flow = graph.node("Relu", graph.node("Add", flow, branch))
    flow = graph.node("Flatten", graph.node("GlobalAveragePool", flow))
    projection = graph.constant(next(graph.parameters).reshape(channels, DIM))
    return graph.finish(graph.node("MatMul", flow, projection))


def _parameters(weights: bytes) -> Iterator[NDArray[np.float32]]:
    """The tensor that follows the name of each layer, from the input to the output."""
    at = 0
    while layer := _LAYER_WITH_WEIGHTS.search(weights, at):
        at = layer.end()
        # A version and four sizes, after two more sizes in the last layer. An integer is stored
        # as its length and then its bytes.
        integers = []
        for _ in range(7 if layer[0].endswith(b"fc_2") else 5):
            start, at = at + 1, at + 1 + weights[at]
            integers.append(int.from_bytes(weights[start:at], "little"))
        values = np.frombuffer(weights, "<f4", math.prod(integers[-4:]), at)
        at += values.nbytes
        yield values


class _Graph:
    def __init__(self, parameters: Iterator[NDArray[np.float32]]) -> None:
        self.parameters = parameters
        self._onnx = require("onnx", "face")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def constant(self, values: NDArray[Any], dtype: type = np.float32) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(values.astype(dtype), name))
        return name

    def node(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"node{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(kind, inputs, [name], **attributes))
        return name

    def convolve(self, flow: str, before: int, after: int, kernel: int = 3, stride: int = 1) -> str:
        """A convolution, with the affine layer that follows it folded in."""
        filters, biases = np.split(next(self.parameters), [-after])
        gains, offsets = np.split(next(self.parameters), 2)
        filters = filters.reshape(after, before, kernel, kernel) * gains.reshape(-1, 1, 1, 1)
        return self.node(
            "Conv",
            flow,
            self.constant(filters),
            self.constant(biases * gains + offsets),
            strides=(stride, stride),
            pads=(kernel // 2 if stride == 1 else 0,) * 4,
        )

    def pad(self, flow: str, channels: int = 0, side: int = 0) -> str:
        ends = np.array([0, 0, 0, 0, 0, channels, side, side])
        return self.node("Pad", flow, self.constant(ends, np.int64)) if ends.any() else flow

    def finish(self, output: str) -> bytes:
        helper, real = self._onnx.helper, self._onnx.TensorProto.FLOAT
        graph = helper.make_graph(
            self._nodes,
            "dlib",
            [helper.make_tensor_value_info("chips", real, (1, 3, SIDE, SIDE))],
            [helper.make_tensor_value_info(output, real, (1, DIM))],
            self._constants,
        )
        # Old versions, which any onnxruntime knows however new the onnx package is.
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
        return bytes(model.SerializeToString())
