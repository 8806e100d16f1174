"""A gallery of people on a line, and what each kind of answer should say of it."""

import numpy as np

from veilmatch import Gallery

REVEALS = ["ids", "any", "count", "best"]
COMPARISONS = ["auto", "one-round", "lean"]
LINE = {"dim": 1, "metric": "euclidean", "max_distance": 2, "min_norm": 2, "max_norm": 32}
# People on a line. "ann" has three templates, with another's between them.
OWNERS, PLACES = ["ann", "bo", "ann", "cy", "ann", "di"], [10, 13, 11, 15, 30, 22]
#: For each probe: who is within 2 of it, in the order of their first templates, and who is closest.
#: At 12 and at 14 there is a tie.
EXPECTED = {
    10: (["ann"], "ann"),
    12: (["ann", "bo"], "bo"),
    13: (["ann", "bo", "cy"], "bo"),
    14: (["bo", "cy"], "bo"),
    15: (["bo", "cy"], "cy"),
    18: ([], None),
    24: (["di"], "di"),
    25: ([], None),
    31: (["ann"], "ann"),
}
PROBES = np.array(list(EXPECTED))[:, None]


def on_a_line(path):
    gallery = Gallery.create(path, **LINE)
    gallery.enroll(OWNERS, np.array(PLACES)[:, None])
    return gallery


def answer(reveal, ids, closest):
    """The `match`, `ids` and `count` of a search, of which no more than `reveal` may be filled."""
    shown = {"ids": ids, "best": [closest] if ids else []}.get(reveal)
    return bool(ids), shown, len(ids) if reveal in ("ids", "count") else None


def fields(found):
    assert bool(found) is found.match
    return found.match, found.ids, found.count
