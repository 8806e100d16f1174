"""Arithmetic on secret shares, for those who build protocols of their own.

`matmul`, `dot` and `outer` run all parties here. `run` does so for a program of yours, and
`connect` makes this process one `Party` of several.
"""

from . import matching
from ._conditional import cond_eval, cosine
from ._local import dot, matmul, outer, run
from ._network import Contact, connect, create_identity, serve_dealer
from ._party import Party, Share, Stock, Triple
from ._result import JointCost, Result

__all__ = [
    "Contact",
    "JointCost",
    "Party",
    "Result",
    "Share",
    "Stock",
    "Triple",
    "cond_eval",
    "connect",
    "cosine",
    "create_identity",
    "dot",
    "matching",
    "matmul",
    "outer",
    "run",
    "serve_dealer",
]
