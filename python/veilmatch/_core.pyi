"""The compiled core. Private: use `veilmatch.Gallery` and its neighbours.

Every call releases the GIL and raises only the classes of `veilmatch.errors`.
"""

from os import PathLike
from typing import Any, Final, Literal, Self, TypeAlias, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

_Path: TypeAlias = str | PathLike[str]
# C-contiguous, aligned, in native byte order, of shape (rows, dim).
_Rows: TypeAlias = NDArray[np.float32] | NDArray[np.float64]
# The position of a bad item and what is wrong with it, such as "entry 7 is NaN".
_Fault: TypeAlias = tuple[int, str]
# CPU seconds, bytes sent, bytes received, rounds.
_Usage: TypeAlias = tuple[float, int, int, int]
# Online and offline usage.
_Phases: TypeAlias = tuple[_Usage, _Usage]
# Those of the client, server A, server B and the dealer, in that order.
_Cost: TypeAlias = list[_Phases]
# C-contiguous and aligned, of two dimensions, and of the ring's type: uint32 or uint64.
_Words: TypeAlias = NDArray[np.unsignedinteger[Any]]
# Rows, inner indices and columns.
_Sizes: TypeAlias = tuple[int, int, int]
# An address, and the path of a certificate.
_Contact: TypeAlias = tuple[str, str]
_Linear: TypeAlias = Literal["plus", "scale", "right", "left"]

VERSION: str
METRICS: list[str]
SIMILARITIES: list[str]
MAX_MAHALANOBIS_DIM: int

@type_check_only
class _Summary(TypedDict):
    ids: int
    templates: int
    version: int
    prepared: int

@type_check_only
class _Credential(TypedDict):
    name: str
    roles: list[str]
    reveals: list[str]
    budget: int | None
    used: int
    verified: int
    revoked: bool
    fingerprint: str

# The spec, the protocol and the key's size.
_GateTerms: TypeAlias = tuple[Spec, int, int]
# The id, the decision, and the terminal's and the device's cost; or an error's code and message.
_GateOutcome: TypeAlias = tuple[str, bool, _Phases, _Phases | None] | tuple[str, str]

GATE_KEY_BITS: int

@final
class GateProvider:
    @staticmethod
    def create(
        folder: _Path | None,
        spec: Spec,
        protocol: int,
        key_bits: int,
        address: str | None,
        offline_hours: int,
    ) -> GateProvider: ...
    @staticmethod
    def open(folder: _Path) -> GateProvider: ...
    terms: Final[_GateTerms]
    def invite(
        self, account: str, days: float, replace: bool, file: _Path | None
    ) -> GateInvitation: ...
    def issue_terminal(self, name: str, file: _Path | None) -> GateTerminal: ...
    def revoke(self, account: str) -> None: ...
    def revoke_terminal(self, name: str) -> None: ...
    def accounts(self) -> list[tuple[str, int]]: ...
    def terminals(self) -> list[str]: ...
    def serve(self, listen: str | None) -> None: ...

@final
class GateInvitation:
    @staticmethod
    def open(file: _Path) -> GateInvitation: ...
    terms: Final[_GateTerms]
    def accept(
        self, template: _Rows, file: _Path | None
    ) -> tuple[GateDevice, _Phases, _Phases | None]: ...

@final
class GateDevice:
    @staticmethod
    def open(file: _Path) -> GateDevice: ...
    terms: Final[_GateTerms]
    account: Final[tuple[str, int]]
    prepared: Final[int]
    def prepare(self, matches: int) -> None: ...
    def serve(self, listen: str, per_hour: int | None, prepared: int) -> None: ...

@final
class GateTerminal:
    @staticmethod
    def open(file: _Path) -> GateTerminal: ...
    terms: Final[_GateTerms]
    name: Final[str]
    def approach(self, devices: list[GateDevice | str], seconds: float) -> GateRange: ...

@final
class GateRange:
    online: Final[bool]
    def wait(self) -> None: ...
    def identify(self, probe: _Rows, every: bool) -> list[_GateOutcome | None]: ...

@final
class Spec:
    def __new__(
        cls,
        *,
        dim: int,
        metric: str,
        min_similarity: float | None = None,
        max_distance: float | None = None,
        max_norm: float | None = None,
        whitening: NDArray[np.float64] | None = None,
        model: str | None = None,
        gallery_size: int | None = None,
        min_overlap: int | None = None,
        max_shift: int | None = None,
        compact: bool = False,
        min_norm: float | None = None,
        malicious: bool = False,
        dealer: bool = True,
        verification_threshold: float | None = None,
        schedule: list[tuple[int, float]] = ...,
        centring: tuple[list[float], list[tuple[float, float]]] | None = None,
        confirmed: bool = False,
    ) -> Self: ...
    verification_threshold: Final[float | None]
    capacity: Final[int | None]
    centred_score: Final[float | None]
    confirmed: Final[bool]
    def for_verification(self) -> Spec: ...
    dim: Final[int]
    metric: Final[str]
    min_similarity: Final[float | None]
    max_distance: Final[float | None]
    max_norm: Final[float | None]
    model: Final[str | None]
    gallery_size: Final[int | None]
    min_overlap: Final[int | None]
    max_shift: Final[int | None]
    compact: Final[bool]
    min_norm: Final[float | None]
    malicious: Final[bool]
    dealer: Final[bool]
    norm_limit: Final[float | None]
    scale: Final[float]
    ring_bits: Final[int]
    comparison_bits: Final[int]
    squared_norms: Final[tuple[int, int]]
    rounding_bound: Final[float]
    record_bytes: Final[int]
    def faults(self, rows: _Rows) -> list[_Fault]: ...
    def quantize(self, rows: _Rows) -> NDArray[np.int32]: ...
    def comparison(self, rows: int, latency: float, bits_per_second: float) -> str: ...
    def best(self, probe: _Rows, templates: _Rows) -> int | None: ...
    def decide(self, probe: _Rows, templates: _Rows) -> NDArray[np.bool_]: ...

@final
class Enrollment:
    def add(self, ids: list[str], rows: _Rows) -> None: ...
    def add_unique(self, ids: list[str], rows: _Rows, probes: list[bool]) -> list[int]: ...
    def commit(self) -> None: ...
    def abort(self) -> None: ...

@final
class Gallery:
    @staticmethod
    def create(path: _Path | None, spec: Spec) -> Gallery: ...
    @staticmethod
    def open(path: _Path) -> Gallery: ...
    spec: Final[Spec]
    def summary(self) -> _Summary: ...
    def ids(self) -> list[str]: ...
    def contains(self, ids: list[str]) -> list[bool]: ...
    def begin(
        self, existing: Literal["refuse", "append", "replace"], trusted: bool = False
    ) -> Enrollment: ...
    def remove(self, ids: list[str]) -> int: ...
    def prepare(self, queries: int, reveal: str, comparison: str | None) -> None: ...
    def identify(
        self, probes: _Rows, reveal: str, comparison: str | None
    ) -> list[tuple[bool, list[str] | None, int | None, _Cost]]: ...
    def verify(self, id: str, probe: _Rows) -> tuple[bool, _Cost]: ...
    def set_bound(
        self,
        bound: tuple[float | None, float | None, int | None] | None,
        verification_threshold: float | None,
        min_norm: float | None,
        max_norm: float | None,
    ) -> None: ...
    def check(self) -> None: ...
    def refresh(self) -> None: ...
    servers: Final[list[str] | None]
    def challenge(self, id: str) -> str: ...
    def verify_sealed(self, id: str, envelope: bytes) -> bool: ...
    def unlock(self, id: str) -> None: ...

@final
class Worker:
    def __new__(cls, ip: str, party: str) -> Self: ...
    address: Final[str]
    certificate: Final[str]

@final
class Sealer:
    def __new__(cls, deployment: _Path) -> Self: ...
    spec: Final[Spec]
    def seal(self, id: str, challenge: str, probe: _Rows) -> bytes: ...

@final
class Seat:
    @staticmethod
    def connect(
        key: _Path,
        parties: list[_Contact],
        dealer: _Contact | None,
        triples: str,
        milliseconds: int,
    ) -> Seat: ...

@final
class Dealer:
    @staticmethod
    def connect(
        key: _Path, parties: list[_Contact], dealer: _Contact, milliseconds: int
    ) -> Dealer: ...
    def serve(self) -> _Phases: ...

@final
class Share:
    shape: Final[tuple[int, int]]
    def summand(self) -> _Words: ...
    def plus(self, other: Share) -> Share: ...
    def minus(self, other: Share) -> Share: ...
    def transposed(self) -> Share: ...
    def as_row(self) -> Share: ...
    def with_public(self, operation: _Linear, public: _Words) -> Share: ...

@final
class Triple:
    shape: Final[_Sizes]
    nbytes: Final[int]
    used: Final[bool]
    def split(self, rows: int, columns: int) -> tuple[Triple, Triple]: ...
    def shares(self) -> list[Share]: ...

@final
class Stock:
    remaining: Final[int]
    nbytes: Final[int]

@final
class Party:
    def __new__(cls, seat: Seat, triples: str, bits: int) -> Self: ...
    index: Final[int]
    parties: Final[int]
    bits: Final[int]
    cost: Final[_Phases]
    def close(self) -> None: ...
    def share(self, owner: int, own: _Words | None) -> Share: ...
    def sum(self, own: _Words) -> Share: ...
    def triple(self, sizes: _Sizes, private: bool) -> Triple: ...
    def stock(self, sizes: _Sizes, private: bool, products: int) -> Stock: ...
    def multiply(self, left: Share, right: Share, supply: Triple | Stock | None) -> Share: ...
    def multiply_private(
        self, sizes: _Sizes, own: _Words, supply: Triple | Stock | None
    ) -> Share: ...
    def reveal(self, share: Share, to: int | None) -> _Words | None: ...
    def reveal_non_negative(
        self, share: Share, bits: int, to: int | None
    ) -> NDArray[np.bool_] | None: ...

MAX_DENOMINATOR: int

def create_identity(key: _Path, certificate: _Path) -> None: ...
def seats(parties: int, triples: str) -> tuple[list[Seat], Dealer]: ...
def cond_eval(
    either: bool,
    conditions: NDArray[np.bool_],
    values: NDArray[np.int64],
    bits: int,
    instances: int,
) -> tuple[list[bool], _Cost]: ...
def cosine(
    x: NDArray[np.int64], y: NDArray[np.int64], bound: tuple[int, int], instances: int
) -> tuple[list[bool], _Cost]: ...
def max_squared_norm(dim: int) -> int: ...
def id_faults(ids: list[str]) -> list[_Fault]: ...
def kernel() -> str: ...
def kernels() -> list[str]: ...
def spin_multiplier(steps: int) -> int: ...
def threads() -> int: ...
def configure(kernel: str | None, threads: int | None) -> None: ...
def serve(config: _Path) -> None: ...
def deploy(gallery: _Path, out: _Path, addresses: list[str | None], secret_bound: bool) -> None: ...
def party_init(folder: _Path, role: str, address: str, listen: str | None) -> None: ...
def party_found(config: _Path, cards: list[_Path], spec: Spec, secret_bound: bool) -> str: ...
def party_join(config: _Path, deployment: _Path) -> str: ...
def party_rekey(config: _Path) -> str: ...
def trust(file: _Path, card: _Path) -> str: ...
def client_init(folder: _Path, deployment: _Path) -> str: ...
def client_add(
    config: _Path,
    certificate: _Path,
    name: str,
    roles: list[str],
    budget: int | None,
    reveals: list[str] | None,
) -> None: ...

@final
class AuditLines:
    def __iter__(self) -> AuditLines: ...
    def __next__(self) -> str: ...

def audit(place: _Path, id: str | None, since: float | None) -> AuditLines: ...
def client_revoke(config: _Path, name: str) -> None: ...
def client_list(config: _Path) -> list[_Credential]: ...
def backup(config: _Path, out: _Path) -> int | None: ...
def restore(config: _Path, backup: _Path) -> int | None: ...

@final
class LoginServer:
    @staticmethod
    def create(
        folder: _Path | None, spec: Spec, address: str | None, chosen: dict[str, str | int | None]
    ) -> LoginServer: ...
    @staticmethod
    def open(folder: _Path) -> LoginServer: ...
    spec: Final[Spec]
    token_key: Final[str]
    def prepare(self) -> None: ...
    def invite(self, id: str, replace: bool, seconds: int) -> str: ...
    def enroll(self, id: str, template: _Rows, replace: bool, path: _Path | None) -> LoginKey: ...
    def revoke(self, id: str) -> None: ...
    def unlock(self, id: str) -> None: ...
    def people(self) -> list[tuple[str, int, int, bool]]: ...
    def handle(self, message: bytes) -> bytes: ...

@final
class LoginRemote:
    def __new__(cls, card: _Path, send: object) -> Self: ...
    spec: Final[Spec]
    address: Final[str]

@final
class LoginKey:
    @staticmethod
    def enroll(
        server: LoginServer | LoginRemote,
        id: str,
        template: _Rows,
        invitation: str,
        path: _Path | None,
    ) -> LoginKey: ...
    @staticmethod
    def open(path: _Path) -> LoginKey: ...
    def save(self, path: _Path) -> None: ...
    id: Final[str]
    spec: Final[Spec]
    def login(
        self, server: LoginServer | LoginRemote, probe: _Rows, nonce: str
    ) -> tuple[str | None, _Phases, _Phases | None]: ...

def login_serve(folder: _Path) -> None: ...
def pairing_floor(dim: int) -> float: ...
def move_to_postgresql(config: _Path, keep_database: bool) -> int: ...
def move_to_sqlite(config: _Path) -> int: ...
