"""The betting game that all three tests play (Teneggi and Sulam, Testing Semantic Importance via Betting).

Many games are played side by side: arrays are [rounds, games].
"""

import math

import numpy as np

from dcbm.importance.betting.kernels import Floats

_MIN_SPREAD = 1e-4
_HIGHEST_STAKE = 0.5
_NEWTON_STEP = 2 / (2 - math.log(3))


def log_wealth(payoffs: Floats) -> Floats:
    """The log of the wealth after each round. If every payoff is symmetric about 0, the wealth is a martingale."""
    returns = np.tanh(payoffs / earlier_spread(payoffs))
    stake, curvature = np.zeros(payoffs.shape[1]), np.ones(payoffs.shape[1])
    growth = np.empty_like(returns)
    for gain, grown in zip(returns, growth, strict=True):
        grown[:] = 1 + stake * gain
        slope = gain / grown
        curvature += slope * slope
        stake += _NEWTON_STEP * slope / curvature
        stake.clip(0, _HIGHEST_STAKE, out=stake)
    return np.log(growth, out=growth).cumsum(axis=0, out=growth)


def earlier_spread(payoffs: Floats) -> Floats:
    """The 0.9 quantile less the 0.1 quantile of the payoffs before each round; 1 until there are two.

    Each game is sorted once into a linked list. Rounds are then unlinked from the last to the first, which moves a
    quantile by at most one link.
    """
    rounds, games = payoffs.shape
    spread = np.ones_like(payoffs)
    if rounds <= 2:
        return spread
    values, nodes = _sorted_nodes(payoffs)
    following = np.arange(1, len(values) + 1, dtype=np.int32)
    preceding = following - 2
    shares = np.array([[0.1], [0.9]])
    ranks = (shares * (rounds - 1)).astype(np.intp)
    lower = np.arange(games) * (rounds + 2) + 1 + ranks  # [2, games]: the node at or below each quantile
    for left in range(rounds - 1, 1, -1):
        node = nodes[left]
        before, after = preceding.take(node), following.take(node)
        following[before], preceding[after] = after, before
        lower = np.where(node <= lower, following.take(lower), lower)
        positions = shares * (left - 1)
        for side in np.flatnonzero(positions < ranks):
            lower[side] = preceding.take(lower[side])
            ranks[side] -= 1
        below = values.take(lower)
        low, high = below + (positions - ranks) * (values.take(following.take(lower)) - below)
        spread[left] = high - low
    return np.maximum(spread, _MIN_SPREAD, out=spread)


def _sorted_nodes(payoffs: Floats) -> tuple[Floats, np.ndarray]:
    """All games' sorted payoffs in one flat array, each between two end markers, and each payoff's place in it."""
    rounds, games = payoffs.shape
    by_game = np.ascontiguousarray(payoffs.T)
    order = by_game.argsort(axis=1)
    values = np.zeros((games, rounds + 2))
    values[:, 1:-1] = np.take_along_axis(by_game, order, axis=1)
    nodes = np.empty((games, rounds), dtype=np.int32)
    np.put_along_axis(nodes, order, np.arange(values.size, dtype=np.int32).reshape(values.shape)[:, 1:-1], axis=1)
    return values.ravel(), np.ascontiguousarray(nodes.T)
