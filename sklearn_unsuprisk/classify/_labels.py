"""What labels say about the class shares, however their rows were picked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy
from scipy.stats import chi2

from sklearn_unsuprisk.classify._calibration import softmax
from sklearn_unsuprisk.classify._drift import scores_differ

_LEVEL = 0.01
# What a guess at the shares is worth, in labels of each class.
_GUESS_WORTH = 4.0


@dataclass
class LabeledScores:
    """Probabilities for labeled rows whose labels were hidden, and for the population."""

    labels: np.ndarray
    held_out: np.ndarray
    population: np.ndarray
    # Of all labels, held out or not.
    counts: np.ndarray
    # The base model's view of the shares.
    guess: np.ndarray
    # A frozen model's logits for the same two sets of rows.
    own: tuple[np.ndarray, np.ndarray] | None = None

    def explain_population(self, shares: np.ndarray) -> bool:
        """Whether the labeled rows, in these shares, score as the population does."""
        weights = (shares + 1e-9)[self.labels] / np.bincount(self.labels)[self.labels]
        return self.own is None or not scores_differ(*self.own, weights)

    def misfit(self, shares: np.ndarray, is_drawn: bool = False) -> float:
        """Return chi-squared for the population being these shares of the labeled classes.

        If the shares are those of a sample that `is_drawn` at random, they vary too.
        """
        counts = np.bincount(self.labels, minlength=len(shares))
        weights = (shares / counts.clip(min=1))[self.labels]
        weights /= weights.sum() or 1.0
        means = np.zeros((len(shares), len(shares)))
        np.add.at(means, self.labels, self.held_out / counts[self.labels, None])
        within = np.square(self.held_out - means[self.labels]).sum(0) + 2 * self.population.var(0)
        within /= len(self.labels) - np.count_nonzero(counts) + 2
        within = self.population.var(0) if is_drawn else within
        variance = within * (weights @ weights) + self.population.var(0) / len(self.population)
        gaps = np.square(weights @ self.held_out - self.population.mean(0)) / (variance + 1e-9)
        return float(gaps.mean() * (len(shares) - 1))

    @cached_property
    def matches_population(self) -> bool:
        """Whether the labeled rows score as the other rows do, as a random sample would."""
        shares = self.counts / self.counts.sum()
        chance = chi2.sf(self.misfit(shares, is_drawn=True), len(shares) - 1)
        return bool(chance > _LEVEL) and self.explain_population(shares)

    @property
    def is_even(self) -> bool:
        """Whether the classes have equally many labels, which seldom happens by chance."""
        counts = self.counts[self.counts > 0]
        return bool(np.ptp(counts) <= 1 and (self.counts.all() or counts.min() > 2))

    @property
    def own_shares(self) -> np.ndarray:
        """The labels' shares, with one more label spread over all classes."""
        return (self.counts + 1 / len(self.counts)) / (self.counts.sum() + 1)

    @property
    def look_random(self) -> bool:
        """Whether nothing suggests that the labeled rows were picked."""
        return self.matches_population and not self.is_even and not self._favour(self.guess)

    def _contradict(self, shares: np.ndarray) -> bool:
        """Whether a random sample of these shares could hardly have the labels' counts."""
        surprise = 2 * xlogy(self.counts, self.counts / self.counts.sum() / shares.clip(min=1e-9))
        return bool(chi2.sf(surprise.sum(), len(shares) - 1) < _LEVEL / 10)

    def _favour(self, shares: np.ndarray) -> bool:
        """Whether the population looks more like these shares than like the labels' own."""
        own = self.misfit(self.counts / self.counts.sum(), is_drawn=True)
        return self._contradict(shares) and own - self.misfit(shares) > 1

    @cached_property
    def shift(self) -> np.ndarray:
        """The offsets that undo picking the labeled rows by class, if they were."""
        logits, worth = np.log(self.population + 1e-300), _GUESS_WORTH * np.sum(self.counts > 0)
        return shift_offsets(logits, self.own_shares, self.guess, len(self.labels), worth)

    @cached_property
    def are_picked_by_score(self) -> bool:
        """Whether no mix of the labeled classes is like the population."""
        mixes = self.own_shares * np.exp(self.shift), self.guess
        return not self.look_random and not any(map(self.explain_population, mixes))

    def offsets(self) -> np.ndarray:
        """Return the offsets that take logits from the labels' shares to the population's."""
        logits, offsets = np.log(self.population + 1e-300), np.zeros(len(self.guess))
        if not (self.look_random or self.are_picked_by_score):
            offsets += self.shift
        evened = self._evened(softmax(logits + offsets).mean(0))
        # A few steps only, so that rows which are clearly of one class stay there.
        for _ in range(3):
            offsets += np.log(evened / (softmax(logits + offsets).mean(0) + 1e-9))
        return offsets

    def _evened(self, shares: np.ndarray) -> np.ndarray:
        """Even out predicted shares, as far as their differences could be the learners' noise.

        A class whose few labels lie well takes rows from the others. The estimate is James
        and Stein's, with limited steps, so it leaves a clear imbalance as it is.
        """
        error = (np.sum(self.held_out.argmax(1) != self.labels) + 1) / len(self.labels)
        noise, logs = error / (self.counts + 1), np.log(shares + 1e-9)
        signal = max(np.var(logs, ddof=1) - noise.mean(), 0)
        step, limit = (logs.mean() - logs) * noise / (signal + noise), 2 * np.sqrt(noise)
        return softmax((logs + step.clip(-limit, limit))[None])[0]

    def overrule(self, shares: np.ndarray) -> bool:
        """Whether they look like a random sample, and these shares can't have given it."""
        own = self.counts / self.counts.sum()
        if not (self._contradict(shares) and self.matches_population):
            return False
        # Scores that can't tell the two apart leave it to whether the counts look chosen.
        return self.misfit(shares) - self.misfit(own) > (6 if self.is_even else -1)


def shift_offsets(
    logits: np.ndarray, old: np.ndarray, guess: np.ndarray, n_rows: float, n_guessed: float
) -> np.ndarray:
    """Return the offsets that take logits from the `old` shares to the likeliest new ones.

    It is expectation-maximisation (Saerens and others, 2002), in which the rows count as
    `n_rows`, beside `n_guessed` rows of the shares in `guess`.
    """
    probabilities, shares = softmax(logits) + 1e-30, old
    for _ in range(1000):
        factors = shares / old
        found = factors * (1 / (probabilities @ factors) @ probabilities) / len(logits)
        before, shares = shares, (n_rows * found + n_guessed * guess) / (n_rows + n_guessed)
        if np.abs(shares - before).max() < 1e-6:
            break
    return np.log(shares / old + 1e-300)
