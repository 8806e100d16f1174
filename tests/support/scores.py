"""Float scores of labelled pairs, and the threshold that parts them best."""

import numpy as np


def likeness(metric, x, y):
    """The float score of each pair of rows. Higher is more alike, so a distance is negated."""
    x, y = x.astype(float), y.astype(float)
    if metric == "euclidean":
        return -np.linalg.norm(x - y, axis=1)
    return (x * y).sum(axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)


def best_threshold(scores, same):
    order = np.argsort(scores)
    right_if_refused = np.cumsum(np.where(same[order], -1, 1))
    last_refused = right_if_refused[:-1].argmax()
    return scores[order][last_refused : last_refused + 2].mean()
