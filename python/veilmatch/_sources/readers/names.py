"""What the name of a column or a field says about its content."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from ..._text import composed, quoted

_PEOPLE = "identity|person|subject|speaker|spk|user|employee|member|customer|student|patient"
_SAMPLES = "file|image|img|photo|audio|wav|utt|utterance"
# From the likeliest to be the id to the least likely.
_IDS = tuple(
    map(
        re.compile,
        (
            r"_?ids?",
            rf"(?:{_PEOPLE})_?ids?",
            rf"(?:known_)?(?:{_PEOPLE}|label|key|(?:(?:{_PEOPLE}|full|face)_?)?name|.*_id|uu?id)s?"
            rf"|(?:{_PEOPLE}|badge)_?(?:number|num|no|nr)s?|badges?|identities|people"
            r"|nom|nombre|nome|naam|navn|namn|имя|姓名|氏名|名前",
            rf"(?:{_SAMPLES})_?(?:name|path)?s?|paths?",
        ),
    )
)
#: The rank of a name that says who, but not that it is unique.
LABEL_RANK = 2
# A `site_id` or a `face_id` may be the same for many people; these never are.
_UNSHARED_ID = re.compile(rf"(?:.*_)?(?:{_PEOPLE}|{_SAMPLES})_ids?|_ids?")
_SAMPLE_ID = re.compile(rf"(?:.*_)?(?:{_SAMPLES})_ids?")
_MODEL = re.compile(r"(?:(?:embedding|face|recognition|meta|metadata|payload)_)?model(?:_name)?s?")
_VECTOR = re.compile(
    r"(?:.*_)?(?:embedding|vector|encoding|descriptor|representation|template|feature)s?"
    r"|emb|embs|vec|feats?|values|[xid]_?vectors?"
)
_ABOUT = re.compile(
    r"(?:.*_)?(?:model|detector|camera|device|object|type|version|gender|sex|age|score|confidence"
    r"|quality|date|time|timestamp|at|note|comment|status|error|hash|dim|b?box|area|landmark|kp"
    r"|dimension|shape|size|count|backend|aligned|normalized|metric|threshold|side)s?"
    r"(?:_name|_id)?"
)
_INDEX = re.compile(r"|#|index|idx|row|level_0|unnamed:_\d+|_*index_level_\d+_*")
_NUMBERED = re.compile(r"(.*?)(\d{1,6})\]?")
_LONGEST_NAME = 100
_MOST_LISTED = 8


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    name = composed(name).lstrip("#").strip()
    return re.sub(r"[\s.-]+|(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()


def plain(name: str) -> str:
    """`name` without the differences of case and spacing."""
    return _plain(name[:_LONGEST_NAME])


def id_rank(name: str) -> int | None:
    """Lower for a name that is likelier to be the id's; None if it does not suggest one."""
    return _id_rank(plain(name))


@lru_cache(maxsize=1024)
def _id_rank(name: str) -> int | None:
    if is_detail(name):
        return None
    return next((rank for rank, pattern in enumerate(_IDS) if pattern.fullmatch(name)), None)


def is_vague_id(name: str) -> bool:
    """Whether it is the id of something, which need not be a person or a sample."""
    name = plain(name)
    return name.endswith(("_id", "_ids")) and not _UNSHARED_ID.fullmatch(name)


def names_a_sample(name: str) -> bool:
    """Whether it says which photo or recording a vector is from, rather than whose it is."""
    return id_rank(name) == LABEL_RANK + 1 or _SAMPLE_ID.fullmatch(plain(name)) is not None


def is_model(name: str) -> bool:
    return _MODEL.fullmatch(plain(name)) is not None


def model_named(value: object) -> str | None:
    """The model that a value in a column of models stands for."""
    name = composed(value).strip() if isinstance(value, str) else None
    # Only DeepFace spells them so, and its vectors are not those of `dlib` and `sface`.
    return f"deepface-{name.lower()}" if name in ("Dlib", "SFace") else name or None


def is_vector(name: str) -> bool:
    return _VECTOR.fullmatch(plain(name)) is not None


def is_detail(name: str) -> bool:
    """Whether it is something that many people share, so never an id or an entry."""
    return _ABOUT.fullmatch(plain(name)) is not None


def is_index(name: str) -> bool:
    return _INDEX.fullmatch(plain(name)) is not None


def listed(names: Iterable[str], between: str = " or ") -> str:
    return between.join(map(quoted, list(names)[:_MOST_LISTED]))


def families(names: Iterable[tuple[int, str]]) -> list[list[int]]:
    """The positions of names such as d0, d1, d2, in the order of their numbers; largest first."""
    found: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for at, name in names:
        if match := _NUMBERED.fullmatch(plain(name)):
            found[match[1]].append((int(match[2]), at))
    ordered = ([at for _, at in sorted(members)] for members in found.values() if len(members) > 1)
    return sorted(ordered, key=len, reverse=True)
