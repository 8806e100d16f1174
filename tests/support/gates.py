"""What the tests of gate mode share: a small provider, at the smaller key size."""

from support import sample
from veilmatch import gate

DIM = 8
ALICE, BOB, CAROL, STRANGER = (sample(name, DIM) for name in ("alice", "bob", "carol", "stranger"))


def create(path=None, **options):
    """A provider under which a sample matches itself and no other."""
    defaults = {"dim": DIM, "min_similarity": 0.95, "key_bits": 2048}
    return gate.Provider.create(path, **defaults | options)
