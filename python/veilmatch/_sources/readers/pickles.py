"""A pickle's data, with nothing imported, called or built from a class: a call is only noted down.

That runs no code, but does not limit memory or time. See `confinement` for those.
"""

import pickle
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..._text import quoted
from ..files import Fault
from .records import MISFITS

# What NumPy's arrays and scalars are saved with. Before protocol 3, bytes are saved as text.
_NUMPY = re.compile(
    r"numpy(\..+)?\.(dtype|ndarray|scalar|_reconstruct|_frombuffer)|_codecs\.encode"
)
_PLAIN_TYPE = re.compile(r"f[248]|[iu][1248]")


@dataclass(eq=False, slots=True)
class Call:
    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class Unpickler(pickle.Unpickler):
    """Loads plain values, and a `Call` for each call of one of the `known` names."""

    def __init__(self, file: IO[bytes], known: re.Pattern[str]) -> None:
        super().__init__(file, encoding="latin-1")
        self._known = known

    def find_class(self, module: str, name: str) -> Any:
        if not self._known.fullmatch(f"{module}.{name}"):
            raise Fault(
                f"asks for {quoted(f'{module}.{name}')}, which could run code; "
                "a pickle is read as plain data only, so save lists, dicts, text and numbers"
            )
        return lambda *arguments: Call(name, arguments)

    def load(self) -> Any:
        try:
            # Python 2's text may have escapes that are warned about.
            with warnings.catch_warnings(action="ignore"):
                return super().load()
        except (pickle.UnpicklingError, EOFError, *MISFITS):
            raise Fault("is a damaged or truncated pickle; copy it again") from None


def load(file: IO[bytes]) -> object:
    """Lists, tuples and dicts of plain values. See `vector` for what may be a vector."""
    value = Unpickler(file, _NUMPY).load()
    if file.read(1):
        raise Fault("has bytes after the end of its pickle; save one list in each file")
    return value


def vector(value: object) -> NDArray[np.float64] | Fault:
    """A list of numbers, or NumPy's vector, as an array."""
    items: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    try:
        if items and set(map(type, items)) <= {int, float}:
            return np.array(items, np.float64)
        parts: list[Any] = [
            [item] if type(item) in (int, float) else _array(item) for item in items
        ]
        with np.errstate(invalid="ignore"):
            return np.concatenate(parts, dtype=np.float64, casting="unsafe")
    except MISFITS:
        return Fault("its embedding is not a list of numbers")


def _array(call: Call) -> NDArray[Any]:
    if call.name == "scalar":
        (dtype, data), shape = call.arguments, ()
    elif call.name == "_frombuffer":
        data, dtype, shape = call.arguments[:3]
    else:
        _, shape, dtype, _, data = call.state
    code, order = dtype.arguments[0], dtype.state[1]
    if not _PLAIN_TYPE.fullmatch(code) or order not in ("<", ">", "|", "="):
        raise TypeError
    data = data.arguments[0] if isinstance(data, Call) else data
    array = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, order + code)
    if not array.size or (shape or (1,)) not in (array.shape, (1, array.size)):
        raise ValueError
    return array
