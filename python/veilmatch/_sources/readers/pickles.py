"""A pickle's data, with nothing imported, called or built from a class.

`pickle.Unpickler` can be kept from importing, but not from allocating what a file asks for, nor
from hashing a tuple that takes for ever. So the instructions for plain data are followed here, and
a call is only noted down.
"""

import mmap
import pickletools
import re
from dataclasses import dataclass
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from ..._text import quoted
from ...errors import LimitError
from .records import Fault

#: Floats in a list do not count: they take less room here than in the file.
MAX_STEPS = 5_000_000

_OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
_FLOATS = re.compile(rb"(?>(?:G.{8}){1,1000})(?=[eG\x95])", re.DOTALL)
_TAGGED_FLOAT = np.dtype([("opcode", "u1"), ("value", ">f8")])

_LITERALS = frozenset(
    [
        "INT",
        "BININT",
        "BININT1",
        "BININT2",
        "LONG",
        "LONG1",
        "FLOAT",
        "BINFLOAT",
        "BINSTRING",
        "SHORT_BINSTRING",
        "UNICODE",
        "BINUNICODE",
        "SHORT_BINUNICODE",
        "BINUNICODE8",
        "BINBYTES",
        "SHORT_BINBYTES",
        "BINBYTES8",
        "BYTEARRAY8",
    ]
)
# Python 2 wrote these, and their reader warns about what it finds.
_ESCAPED = ("STRING", "INST", "PERSID")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# What NumPy's arrays and scalars are saved with.
_NUMPY_NAMES = frozenset({"dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"})
_PLAIN_TYPE = re.compile(r"f[248]|[iu][1248]")

DAMAGED = "is a damaged or truncated pickle; copy it again"


@dataclass(eq=False, slots=True)
class _Global:
    name: str


@dataclass(eq=False, slots=True)
class _Call:
    name: str
    arguments: tuple[Any, ...]
    state: Any = None


def load(file: IO[bytes]) -> object:
    """Lists, tuples and dicts of plain values. See `numbers` for what may be a vector."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _Machine(data).run()
        except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError):
            raise Fault(DAMAGED) from None


class _Machine:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def run(self) -> object:
        data, file = self._data, cast(IO[bytes], self._data)
        for _ in range(MAX_STEPS):
            # Only what follows a mark can be the items of a list.
            if self._marks and self._take_floats():
                continue
            opcode = _OPCODES[data.read_byte()]
            if opcode.name == "STOP":
                if data.tell() < len(data):
                    raise Fault("has bytes after the end of its pickle; save one list in each file")
                return self._stack.pop()
            if opcode.name == "GLOBAL":
                self._stack.append(_global(*(data.readline().decode().strip() for _ in range(2))))
            else:
                argument = None if opcode.name in _ESCAPED else opcode.arg
                self._step(opcode.name, argument.reader(file) if argument else None)
        raise Fault(
            f"a pickle may take at most {MAX_STEPS:,} steps to read (about 200,000 photos); "
            "save it as Parquet or .npz",
            LimitError,
        )

    def _take_floats(self) -> bool:
        run = _FLOATS.match(self._data, self._data.tell())
        if run is None or not isinstance(self._stack[self._marks[-1] - 1], list):
            return False
        self._data.seek(run.end())
        self._stack.append(np.frombuffer(run[0], _TAGGED_FLOAT)["value"].astype(np.float64))
        return True

    def _since_mark(self) -> list[Any]:
        start = self._marks.pop()
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            self._memo[_memo_key(len(self._memo) if argument is None else argument)] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name in ("EMPTY_LIST", "LIST"):
            stack.append(self._since_mark() if name == "LIST" else [])
        elif name in ("APPEND", "APPENDS"):
            items = self._since_mark() if name == "APPENDS" else [stack.pop()]
            list.extend(stack[-1], items)
        elif name in ("EMPTY_DICT", "DICT"):
            stack.append(_text_keyed(self._since_mark()) if name == "DICT" else {})
        elif name in ("SETITEM", "SETITEMS"):
            items = self._since_mark() if name == "SETITEMS" else [stack.pop(-2), stack.pop()]
            dict.update(stack[-1], _text_keyed(items))
        elif name == "TUPLE":
            stack.append(tuple(self._since_mark()))
        elif name in _TUPLES:
            stack.append(tuple(stack.pop(-left) for left in range(_TUPLES[name], 0, -1)))
        elif name == "STACK_GLOBAL":
            stack.append(_global(stack.pop(-2), stack.pop()))
        elif name == "REDUCE":
            arguments = stack.pop()
            stack.append(_Call(stack.pop().name, arguments))
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif name not in ("PROTO", "FRAME", "READONLY_BUFFER"):
            raise Fault(f"holds more than lists, dicts, text and numbers ({name}); save it as JSON")


def _memo_key(key: int) -> int:
    # Larger integers can be chosen so that their hashes collide.
    if not 0 <= key <= MAX_STEPS:
        raise ValueError(key)
    return key


def _text_keyed(items: list[Any]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in items[::2]):
        raise Fault("holds a dict whose keys are not text; save it as JSON")
    return dict(zip(items[::2], items[1::2], strict=True))


def _global(module: str, name: str) -> _Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError(name)
    from_numpy = module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES
    if from_numpy or (module, name) == ("_codecs", "encode"):
        return _Global(name)
    raise Fault(
        f"asks for {quoted(f'{module}.{name}')}, which could run code; "
        "a pickle is read as plain data only, so save lists, dicts, text and numbers"
    )


def numbers(value: object, most: int) -> NDArray[Any]:
    """A list of numbers or a NumPy vector, as an array. Past `most` entries it is cut off."""
    try:
        if isinstance(value, list) and value and set(map(type, value[:most])) <= {int, float}:
            return np.array(value[:most], np.float64)
        parts, size = [], 0
        for item in value if isinstance(value, list | tuple) else [value]:
            part: Any = _array(item) if isinstance(item, _Call) else item
            if not isinstance(part, np.ndarray) and type(part) not in (int, float):
                raise TypeError(part)
            parts.append(np.ravel(part)[: most - size].astype(np.float64))
            size += parts[-1].size
            if size == most or not parts[-1].size:
                break
        return np.concatenate(parts)
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
        raise Fault("its embedding is not a list of numbers") from None


def _array(call: _Call) -> NDArray[Any]:
    if call.name == "scalar":
        (dtype, data), shape = call.arguments, ()
    elif call.name == "_frombuffer":
        data, dtype, shape = call.arguments[:3]
    else:
        _, shape, dtype, _, data = call.state
    # Before protocol 3, bytes are saved as text.
    if isinstance(data, _Call):
        data = data.arguments[0].encode("latin-1")
    code, order = dtype.arguments[0], dtype.state[1]
    if not _PLAIN_TYPE.fullmatch(code) or order not in ("<", ">", "|", "="):
        raise TypeError(code)
    if len(shape) > 2 or (len(shape) == 2 and shape[0] != 1):
        raise ValueError(shape)
    return np.frombuffer(data, order + code)
