"""Rewards. A node earns by the rank of its score among all scores, so the scale of the scores does not matter."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

TOP_REWARD = 10.0


def percentile_reward(score: float, ranked: Sequence[float]) -> float:
    """From 0 to `TOP_REWARD`, by the score's mid-rank among the `ranked` scores, which rise and include it."""
    return TOP_REWARD * (bisect_left(ranked, score) + bisect_right(ranked, score)) / 2 / len(ranked)


def reranked_sums(
    ranked: Sequence[float], scores: Sequence[float], credited: Sequence[int], nodes: int
) -> NDArray[np.float64]:
    """For each node, the sum of the rewards that the scores credited to it would earn among today's `ranked`."""
    rising, each = np.array(ranked), np.array(scores)
    positions = np.searchsorted(rising, each, "left") + np.searchsorted(rising, each, "right")
    return np.asarray(np.bincount(np.array(credited), positions, nodes) * (TOP_REWARD / 2 / len(rising)), np.float64)
