"""For those who think in cosine distances, which are 1 minus the similarity."""

from .errors import SpecError

#: DeepFace's thresholds for cosine distance, by the model's name here.
_DEEPFACE = {
    "arcface": 0.68,
    "buffalo_l": 0.55,
    "deepface-dlib": 0.07,
    "deepface-sface": 0.593,
    "dlib": 0.07,
    "facenet": 0.4,
    "facenet512": 0.3,
    "ghostfacenet": 0.65,
    "sface": 0.593,
    "vgg-face": 0.68,
}


def refuse_cosine_distance(metric: str, max_distance: float | None) -> None:
    if metric == "cosine" and max_distance is not None and 0 <= max_distance <= 2:
        raise SpecError(
            "cosine takes min_similarity, not max_distance; for a cosine distance of at most "
            f"{max_distance:.15g}, give min_similarity {1 - max_distance:.12g}"
        )


def mistaken_distance(model: str | None, bound: float | None) -> str | None:
    """A warning, if a bound is the very number that DeepFace uses with another meaning."""
    if model is None or bound is None or _DEEPFACE.get(model) != bound:
        return None
    return (
        f"{bound:g} is DeepFace's cosine distance for {model}, but means something else here; "
        f"the same rule is a cosine similarity of at least {1 - bound:.12g}"
    )
