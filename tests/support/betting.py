"""The three tests as plain loops, one game and one round at a time, and data whose truth is known."""

import math

import numpy as np


def play(payoffs):
    """The log of the wealth after each round."""
    log_wealth, stake, curvature, earlier, path = 0.0, 0.0, 1.0, [], []
    for payoff in payoffs:
        low, high = np.quantile(earlier, [0.1, 0.9]) if len(earlier) >= 2 else (0, 1)
        gain = math.tanh(payoff / max(high - low, 1e-4))
        log_wealth += math.log(1 + stake * gain)
        slope = gain / (1 + stake * gain)
        curvature += slope**2
        stake = min(max(stake + 2 / (2 - math.log(3)) * slope / curvature, 0), 0.5)
        earlier.append(payoff)
        path.append(log_wealth)
    return np.array(path)


def kernel(value, earlier):
    return np.exp(-0.5 * (earlier - value) ** 2)


def global_loop(outcome, score):
    """Arguments are in units of their bandwidths, and in the order of play."""

    def witness(outcomes, scores):
        return (outcomes * scores).mean() - outcomes.mean() * scores.mean()

    payoffs = []
    for seen in range(2, len(outcome) - 1, 2):
        y_a, y_b = (kernel(value, outcome[:seen]) for value in outcome[seen : seen + 2])
        z_a, z_b = (kernel(value, score[:seen]) for value in score[seen : seen + 2])
        payoffs.append(witness(y_a, z_a) + witness(y_b, z_b) - witness(y_a, z_b) - witness(y_b, z_a))
    return play(payoffs)


def conditional_loop(outcome, score, redrawn, others):
    payoffs = []
    for seen in range(1, len(outcome)):
        near = kernel(outcome[seen], outcome[:seen]) * np.exp(-0.5 * ((others[:seen] - others[seen]) ** 2).sum(axis=1))
        real, null = (
            (near * (kernel(value, score[:seen]) - kernel(value, redrawn[:seen]))).mean()
            for value in (score[seen], redrawn[seen])
        )
        payoffs.append(real - null)
    return play(payoffs)


def local_loop(real, null):
    payoffs = []
    for seen in range(1, len(real)):
        first, second = (
            kernel(value, real[:seen]).mean() - kernel(value, null[:seen]).mean() for value in (real[seen], null[seen])
        )
        payoffs.append(first - second)
    return play(payoffs)


def gaussian_scores(rng, rows, correlation=0.0, spare=0):
    """Z1, Z2, Z3 and some spare scores. Z1 and Z3 are correlated; the rest are independent."""
    scores = rng.standard_normal((rows, 3 + spare)) + np.array([1, 1, 0] + [0] * spare)
    scores[:, 0] = 1 + correlation * scores[:, 2] + math.sqrt(1 - correlation**2) * (scores[:, 0] - 1)
    return scores


def sigmoid_model(first, second):
    """sigmoid(first * Z1 + second * Z2 * Z3 + Z3)"""
    return lambda z: 1 / (1 + np.exp(-(first * z[:, :1] + second * z[:, 1:2] * z[:, 2:3] + z[:, 2:3])))


def curved_scores(rng, rows):
    """Z1 and Z3 both follow the square of Z2, so given Z2 they are independent; no linear sampler can tell."""
    scores = rng.standard_normal((rows, 3))
    scores[:, [0, 2]] = scores[:, 1:2] ** 2 + 0.3 * scores[:, [0, 2]]
    return scores
