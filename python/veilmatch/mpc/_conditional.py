"""CondEval and the two-round cosine (Cheng et al., PETS 2024), with all four parties here."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._common.arguments import choice, optional_real, optional_whole, whole_number
from .._common.results import Cost
from ..errors import SpecError, TemplateError, UsageError
from ._arrays import integers
from ._result import Result

#: A cheating server passes with probability 1 / (2**48 - 1).
_INSTANCES = 48


def cond_eval(
    conditions: ArrayLike,
    values: ArrayLike,
    *,
    connective: str = "and",
    bits: int = 64,
    security: str = "semi-honest",
    instances: int | None = None,
) -> Result[NDArray[np.bool_]]:
    """`conditions & (values >= 0)`, or `|` for `connective="or"`, in one round between the servers.

    Each value must fit `bits` bits, sign included. Under `security="malicious"` a server that
    cheats is caught, but for one chance in `2**instances - 1`; there are 48 unless you say.
    """
    flags, numbers = integers(conditions, "conditions"), _signed(values, "values")
    if flags.shape != numbers.shape:
        raise UsageError(f"conditions has shape {flags.shape}, and values {numbers.shape}")
    if not np.isin(flags, (0, 1)).all():
        raise UsageError("conditions must be booleans, or 0 and 1")
    answers, cost = _core.cond_eval(
        choice(connective, "connective", ["and", "or"], UsageError) == "or",
        flags.astype(np.bool_).ravel(),
        numbers.ravel(),
        whole_number(bits, "bits", UsageError),
        _instances(security, instances),
    )
    return Result(np.array(answers, np.bool_).reshape(numbers.shape), Cost._from_core(cost))


def cosine(
    x: ArrayLike,
    y: ArrayLike,
    min_similarity: float | Fraction,
    *,
    security: str = "semi-honest",
    instances: int | None = None,
) -> Result[bool]:
    """Whether the cosine of two vectors of any lengths reaches a bound, in two rounds.

    The decision is exact for integers. Floats are first scaled by a power of two and rounded, and
    the bound becomes the nearest fraction with a denominator of at most 2**20.
    """
    bound = optional_real(min_similarity, "min_similarity", SpecError)
    if bound is None or not -1 <= bound <= 1:
        raise SpecError(f"min_similarity must be from -1 to 1, not {min_similarity}")
    fraction = Fraction(bound).limit_denominator(_core.MAX_DENOMINATOR)
    vectors = _vector(x, "x"), _vector(y, "y")
    answers, cost = _core.cosine(
        *vectors, fraction.as_integer_ratio(), _instances(security, instances)
    )
    return Result(answers[0], Cost._from_core(cost))


def _instances(security: object, instances: object) -> int:
    count = optional_whole(instances, "instances", UsageError, least=2)
    if choice(security, "security", ["semi-honest", "malicious"], UsageError) == "malicious":
        return count or _INSTANCES
    if count is not None:
        raise UsageError('only security="malicious" has instances')
    return 1


def _signed(values: ArrayLike, name: str) -> NDArray[np.int64]:
    array = integers(values, name)
    if int(array.max()) >= 2**63:
        raise UsageError(f"{name} has an entry that does not fit 64 bits, sign included")
    return np.require(array, np.int64, ["C", "A"])


def _vector(values: ArrayLike, name: str) -> NDArray[np.int64]:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        raise TemplateError(f"{name} must be a vector of numbers") from None
    if array.ndim != 1 or array.size == 0:
        raise TemplateError(f"{name} must be one vector, not of shape {array.shape}")
    if array.dtype.kind != "f":
        return _signed(array, name)
    if not np.isfinite(array).all():
        raise TemplateError(f"{name} has an entry that is not finite")
    if not array.any():
        return np.zeros(array.size, np.int64)
    near_one = np.ldexp(array, -np.frexp(np.abs(array).max())[1]).astype(np.float64)
    room = math.sqrt(_core.max_squared_norm(array.size)) - math.sqrt(array.size)
    doublings = math.floor(math.log2(room / np.linalg.norm(near_one)))
    rounded: NDArray[np.int64] = np.rint(np.ldexp(near_one, doublings)).astype(np.int64)
    return rounded
