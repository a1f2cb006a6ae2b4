"""A metric of your own, in full: it ranks models from battles between pairs, as an arena does."""

from dataclasses import dataclass

import numpy as np

import xutils as xu
from xutils import metrics as M


@dataclass(frozen=True)
class BradleyTerry(M.Metric):
    """Strengths s with mean 0, such that model i beats model j with odds exp(s[i] - s[j]).

    `score` is 1 if the model `left` won, 0 if `right` won, and 0.5 for a tie. The strengths are
    NaN if a model never wins or never loses, or if Newton's method does not converge.
    """

    num_models: int
    max_steps: int = 100

    higher_is_better = True
    result_is_smooth = True

    def fields(self):
        return {"wins": M.kinds.Counts((self.num_models, self.num_models))}

    def faults(self):
        return {"bad_battles": "battles have an unknown model, or a score outside 0 to 1"}

    def measure(self, batch, left, right, score):
        xp, n, score = batch.xp, self.num_models, batch.ops.floating(score)
        i, j = xp.astype(left, xp.int32), xp.astype(right, xp.int32)
        is_known = (i == left) & (j == right) & (i >= 0) & (j >= 0) & (i < n) & (j < n)
        batch.reject("bad_battles", ~(is_known & (score >= 0) & (score <= 1)))
        cells = xp.stack([i * n + j, j * n + i], axis=-1)
        return {"wins": (cells, xp.stack([score, 1 - score], axis=-1))}

    def result(self, ops, totals):
        wins, n = totals["wins"], self.num_models
        strengths, unknown = np.zeros(n), np.full(n, np.nan)
        # Finite strengths exist only if a chain of wins leads from each model to every other.
        if not np.linalg.matrix_power((wins > 0) | np.eye(n, dtype=bool), n).all():
            return unknown
        for _ in range(self.max_steps):  # Newton's method
            chance = 1 / (1 + np.exp(strengths - strengths[:, None]))
            gradient = (wins * chance.T - wins.T * chance).sum(1)
            variance = (wins + wins.T) * chance * chance.T
            step = np.linalg.solve(np.diag(variance.sum(1)) - variance + variance.mean(), gradient)
            strengths += step
            if abs(step).max() < 1e-9:
                return strengths
        return unknown


def simulated_battles():
    """600 battles among three models, whose true strengths are -1, 0 and 1."""
    rng = np.random.default_rng(0)
    left = rng.integers(3, size=600)
    right = (left + rng.integers(1, 3, size=600)) % 3
    return {"left": left, "right": right, "score": 1.0 * (rng.logistic(size=600) < left - right)}


def ranked(battles):
    evaluator = xu.Evaluator({"strength": M.Bootstrap(BradleyTerry(3))})
    # Each prompt has ten battles. They are not independent, so the prompt is the resampled unit.
    evaluator.update(**battles, unit=np.arange(len(battles["score"])) // 10)
    return evaluator.compute().with_class_names(["small", "base", "large"], "strength")


if __name__ == "__main__":
    print(ranked(simulated_battles()))
