"""Draws of the metrics and the shares, by whichever evidence there is."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from sklearn_unsuprisk._logits import centred, floored_logits, matched, one_hot, softmax
from sklearn_unsuprisk._posterior.draws import draw_probabilities
from sklearn_unsuprisk._posterior.hypotheses import Hypothesis
from sklearn_unsuprisk._posterior.label_sampling import designs
from sklearn_unsuprisk._posterior.posterior import Posterior, average
from sklearn_unsuprisk._posterior.proposals import MIN_PROBABILITY
from sklearn_unsuprisk._validation import UNLABELED
from sklearn_unsuprisk.assess._comparison import Comparison
from sklearn_unsuprisk.assess._deployment import frozen_proposals
from sklearn_unsuprisk.assess._metrics import METRICS, WeightedMetrics

# The range, one deviation either way, and the median.
_QUANTILES = [0.025, 0.16, 0.5, 0.84, 0.975]
# Of a Gaussian's middle 95%.
_WIDTH_IN_DEVIATIONS = 3.92
# The range also holds another reading of the labels, if complaints are this likely.
_PLAUSIBLE = 0.1
# Metrics depend on the classes only through the scores, so each hypothesis lets the calibration
# curve bend. The model is calibrated on the reference, which holds unless the rows have drifted.
_ANY_SLOPE = Hypothesis(
    0.05, pools_experts=False, weight_sd=1.0, offset_sd=1.0, amplitude=0.0, slope=0.0, curve_sd=1.0
)
WITHOUT_DRIFT = (
    _ANY_SLOPE,
    Hypothesis(
        0.75, pools_experts=False, weight_sd=0.1, offset_sd=0.15, amplitude=0.0, curve_sd=0.25
    ),
    Hypothesis(0.1, pools_experts=False, weight_sd=0.4, offset_sd=1.0, amplitude=0.0, curve_sd=1.0),
    Hypothesis(0.1, pools_experts=True, weight_sd=0.2, offset_sd=1.5, amplitude=3.0, curve_sd=1.0),
)
UNDER_DRIFT = (
    _ANY_SLOPE,
    Hypothesis(0.1, pools_experts=False, weight_sd=0.3, offset_sd=0.5, amplitude=0.0, curve_sd=0.5),
    Hypothesis(
        0.25, pools_experts=False, weight_sd=0.4, offset_sd=1.0, amplitude=0.0, curve_sd=1.0
    ),
    Hypothesis(0.3, pools_experts=True, weight_sd=0.2, offset_sd=1.5, amplitude=1.0, curve_sd=1.0),
    Hypothesis(0.3, pools_experts=True, weight_sd=0.2, offset_sd=1.5, amplitude=3.0, curve_sd=1.0),
)
# Under drift and without labels, the truth lies around the adapted model. These are the spreads
# of its step towards the model as it is, its log slope and its calibration curve, and what the
# guess at the shares is worth in labels. They are set so that ranges cover 90% of real shifts.
_REACH_SD, _SLOPE_SD, _CURVE_SD, _SHARES_WORTH = 0.55, 0.7, 0.2, 40.0


@dataclass
class Estimates:
    """The `METRICS` and then each class's share: the best guess, its range and its deviation."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, draws: Iterable[np.ndarray], estimate: np.ndarray | None = None) -> Estimates:
        """Summarise draws by their median, unless there is a better estimate, and 95% range."""
        values = np.array(list(draws))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined metrics
            low, below, median, above, high = np.nanquantile(values, _QUANTILES, axis=0)
        median[len(METRICS) :] = values[:, len(METRICS) :].mean(0)  # so that they sum to one
        estimate = median if estimate is None else np.where(np.isnan(estimate), median, estimate)
        return cls(estimate, np.fmin(low, estimate), np.fmax(high, estimate), (above - below) / 2)

    def widened(self, other: Estimates) -> Estimates:
        """Return the same estimates, with ranges that hold the other's too."""
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Estimates(self.estimate, low, high, np.fmax(self.sd, other.sd))

    def around(self, estimate: np.ndarray) -> Estimates:
        """Return the same ranges, moved to another estimate."""
        low, high = ((end + estimate - self.estimate).clip(0, 1) for end in (self.low, self.high))
        return Estimates(estimate, low, high, self.sd)


class MetricEstimator:
    """Estimates what the model achieves on the new rows."""

    def __init__(self, comparison: Comparison, positive: int | None) -> None:
        self.comparison, self.positive = comparison, positive
        self.deployment = deployment = comparison.deployment
        self.subsample, self.rng, model_sample = (
            deployment.subsample,
            deployment.rng,
            deployment.model_sample,
        )
        self.metrics_of = WeightedMetrics(model_sample.predicted, model_sample.logits, positive)
        self.n_classes = len(deployment.classes)
        # Many classes make each draw slower, and their averages steadier.
        self.n_draws = int(np.clip(4000 / self.n_classes, 60, 300))

    def before(self) -> Estimates:
        """Return the figures on the reference."""
        shares = self.comparison.old_shares
        n_old = len(self.comparison.old_codes)
        share_draws = self.rng.dirichlet(n_old * shares + 1e-9, self.n_draws // 3)
        return self._from_reference(shares, share_draws, np.inf)

    def counted(self) -> Estimates:
        """Return the exact figures, if every row is labeled."""
        predictions = self.deployment.predictions(self.deployment.X)
        metrics_of = WeightedMetrics(predictions.predicted, predictions.logits, self.positive)
        return Estimates.of([metrics_of(self._one_hot(self.deployment.codes))])

    def without_labels(self) -> tuple[Estimates, str]:
        """Return the estimates, and what they rest on."""
        comparison, n_rows = self.comparison, len(self.deployment.codes)
        if not comparison.shares_explain:
            guess = self._under_drift()
            if self.deployment.model_sample.logged:  # then the model itself may have changed
                guess = guess.widened(guess.around(self._by_surrogate(None)))
            return guess, "guess"
        found = comparison.share_estimate.shrunk_to_old(comparison.old_counts, n_rows, self.rng)
        unchanged = self._from_reference(found.shares, found.draws, n_rows)
        if comparison.is_held_out:
            return unchanged, "reference"
        # A model that is a few points better on its training rows looks just like a good one.
        # It is no worse than the surrogate rates it, and no better than on the reference.
        at_worst = unchanged.around(self._by_surrogate(found.shares))
        own = WeightedMetrics(comparison.old.predicted, comparison.old.logits, self.positive)
        at_best = Estimates.of([own(self._weighted(comparison.old_codes, found.shares))])
        basis = "training rows" if comparison.is_suspect else "reference"
        return unchanged.widened(at_worst).widened(at_best), basis

    def with_labels(self, label_sampling: str) -> tuple[Estimates, Posterior]:
        """Return the estimates from the posterior's draws, and the posterior."""
        comparison, problem = self.comparison, self.deployment.problem()
        has_no_drift = comparison.shares_explain and not comparison.is_suspect
        if has_no_drift:
            n_rows, reference = len(self.deployment.codes), problem.sample.reference
            found = comparison.share_estimate.shrunk_to_old(comparison.old_counts, n_rows, self.rng)
            assert reference is not None
            reference.shares = found.shares + 1e-6
            scores = matched(
                found.calibrate(problem.scores), found.shares, self.subsample.n_uniform
            )
            problem = replace(problem, scores=scores, gives_log_odds=True)
        posterior = average(
            problem,
            frozen_proposals(problem),
            WITHOUT_DRIFT if has_no_drift else UNDER_DRIFT,
            designs(problem, label_sampling),
        )
        draws = draw_probabilities(posterior, self.n_draws, self.rng)
        estimates = Estimates.of(map(self._of_classes, draws))
        if posterior.label_sampling == "random":
            estimates = estimates.widened(Estimates.of(self._prediction_powered(posterior)))
        elif posterior.label_sampling == "by_class" and has_no_drift:
            # How much of a class was picked is a guess, so what the reference says stays in range.
            estimates = estimates.widened(self.without_labels()[0])
        if label_sampling == "auto" and posterior.picks_mistakes > _PLAUSIBLE:
            # Complaints look just like fair labels of a broken model.
            draws = draw_probabilities(posterior.given_by_class(False), self.n_draws, self.rng)
            estimates = estimates.widened(Estimates.of(map(self._of_classes, draws)))
        return estimates, posterior

    def labels_to_halve(self, estimates: Estimates, metric: int) -> int:
        """Return roughly how many more random labels would halve a metric's range."""
        n_rows, n_known = len(self.deployment.codes), np.sum(self.deployment.codes != UNLABELED)
        shares, (predictions, codes) = estimates.estimate[len(METRICS) :], self.comparison.held_out
        metrics_of = WeightedMetrics(predictions.predicted, predictions.logits, self.positive)
        chances, n_trial = self._weighted(codes, shares + 1e-9).sum(1), 1000
        counts = self.rng.multinomial(n_trial, chances / chances.sum(), 40)
        members = self._one_hot(codes)
        trials = Estimates.of(metrics_of(members * n[:, None]) for n in counts)
        width = (estimates.high - estimates.low)[metric]
        trial_width = _WIDTH_IN_DEVIATIONS * trials.sd[metric]
        # Counting this many labels would give as narrow a range. A metric may be undefined.
        n_effective = np.nanmax([n_trial * (trial_width / (width + 1e-9)) ** 2, n_known, 10])

        def in_finite_population(n_labels: float) -> float:
            return 1 / (1 / n_labels + 1 / n_rows)

        needed = in_finite_population(4 * n_effective) - in_finite_population(n_effective)
        return int(min(float(f"{needed:.2g}"), n_rows - n_known))

    def _by_surrogate(self, shares: np.ndarray | None) -> np.ndarray:
        """Take the classes to follow the surrogate's probabilities, at these shares or its own."""
        logits = self.comparison.by_surrogate.calibrate(self.comparison.surrogate.new)
        # It has only seen the uniform draw, without the labeled rows that were added to it.
        model_sample, rows = self.deployment.model_sample, slice(len(logits))
        metrics_of = WeightedMetrics(
            model_sample.predicted[rows], model_sample.logits[rows], self.positive
        )
        return metrics_of(softmax(matched(logits, shares, len(logits))))

    def _one_hot(self, codes: np.ndarray) -> np.ndarray:
        return one_hot(codes, self.n_classes)

    def _weighted(self, codes: np.ndarray, shares: np.ndarray) -> np.ndarray:
        truth = self._one_hot(codes)
        return truth * shares / truth.sum(0).clip(min=1)

    def _from_reference(
        self, shares: np.ndarray, share_draws: np.ndarray, n_rows: float
    ) -> Estimates:
        """Each class scores as it did, so take a Bayesian bootstrap of the reference."""
        predictions, codes = self.comparison.held_out
        metrics_of = WeightedMetrics(predictions.predicted, predictions.logits, self.positive)
        members, rows = self._one_hot(codes), np.arange(len(codes))
        counts = members.sum(0)

        def draw(shares: np.ndarray) -> np.ndarray:
            # Both the reference and the new rows are samples, and each has its own luck.
            shape = 1 / (1 + counts / (n_rows * shares + 1))
            truth = members * (self.rng.gamma(shape[codes]) / shape[codes])[:, None]
            # One more row, of any class, may score like any other, so no record is certainty.
            strays = self.rng.choice(rows, self.n_classes), np.arange(self.n_classes)
            truth[strays] += self.rng.gamma(1 / self.n_classes, size=self.n_classes) + 1e-12
            return metrics_of(truth * (shares / (np.ones(len(truth)) @ truth)))

        estimate = metrics_of(self._weighted(codes, shares))
        estimate[len(METRICS) :] = shares
        draws = np.array([draw(shares) for shares in share_draws.clip(min=1e-9)])
        # Averages over small classes are biased in the bootstrap, so it is also tried recentred.
        recentred = (draws + estimate - Estimates.of(draws).estimate).clip(0, 1)
        return Estimates.of(draws, estimate).widened(Estimates.of(recentred, estimate))

    def _under_drift(self) -> Estimates:
        """Let the truth follow the adapted model, as closely as it followed the model before."""
        comparison, problem = self.comparison, self.deployment.problem()
        old, apparent = comparison.old_shares, comparison.share_estimate.shares
        # The fainter the drift, the more the model's own view of the shares counts.
        apparent_weight = np.interp(comparison.beyond_shares.auroc, [0.5, 0.75], [1, 0.1])
        shares, n_uniform = old + apparent_weight * (apparent - old), self.subsample.n_uniform
        problem = replace(problem, shares=shares)
        adapted = centred(frozen_proposals(problem).logits.mean(0))
        predictions, codes = comparison.held_out

        def excess(log_slope: float) -> float:
            chances = softmax(matched(np.exp(log_slope) * adapted, shares, n_uniform))
            return chances.max(1).mean() - np.mean(predictions.predicted == codes)

        low, high = -2.0, 2.0
        if excess(low) < 0 < excess(high):
            log_slope = brentq(excess, low, high, xtol=0.05)
        else:
            log_slope = high if excess(0) < 0 else low
        logits = matched(np.exp(log_slope) * adapted, shares, n_uniform)

        unadapted = np.exp(log_slope) * floored_logits(softmax(problem.base), MIN_PROBABILITY)

        def draw() -> np.ndarray:
            # The drift may pass the model by, or the adapted model may not have gone far enough.
            mixed = logits + self.rng.normal(0, _REACH_SD) * (unadapted - logits)
            curve = self.rng.normal(0, _CURVE_SD, (problem.curve_basis.shape[1], len(old)))
            mixed = self.rng.lognormal(0, _SLOPE_SD) * mixed + problem.curve_basis @ curve
            center = old + self.rng.beta(0.2 + apparent_weight, 1.1 - apparent_weight) * (
                apparent - old
            )
            own_shares = self.rng.dirichlet(_SHARES_WORTH * center + 1 / len(old))
            return self._of_classes(softmax(matched(mixed, own_shares, n_uniform)))

        estimate = self.metrics_of(softmax(logits) * self.subsample.weights[:, None])
        return Estimates.of((draw() for _ in range(self.n_draws)), estimate)

    def _of_classes(self, chances: np.ndarray) -> np.ndarray:
        """Draw the unlabeled rows' classes, and return the figures."""
        subsample = self.subsample
        passed = chances.cumsum(1)[:, :-1] < self.rng.random((len(chances), 1))
        codes = np.where(subsample.codes == UNLABELED, passed.sum(1), subsample.codes)
        return self.metrics_of(self._one_hot(codes) * self._draw_weights())

    def _draw_weights(self) -> np.ndarray:
        """A row that stands for many brings the luck of its having been sampled."""
        weights = self.subsample.weights[:, None]
        shape = 1 / (1 - 1 / weights + 1e-9)
        return weights * self.rng.gamma(shape) / shape

    def _prediction_powered(self, posterior: Posterior) -> Iterator[np.ndarray]:
        """Correct held-out probabilities by a bootstrap of their errors (Zrnic, 2024).

        That holds for random labels however wrong the probabilities are.
        """
        subsample, labeled = self.subsample, self.subsample.labeled
        chances = posterior.held_out_probabilities
        errors = posterior.problem.targets - chances[labeled]
        n_rows, n_known = subsample.weights.sum(), subsample.weights[labeled].sum()
        for _ in range(self.n_draws):
            truth = chances * self._draw_weights()
            resampled = self.rng.dirichlet(np.ones(len(labeled))) - 1 / len(labeled)
            weights = 1 / len(labeled) + np.sqrt(1 - n_known / n_rows) * resampled
            truth[labeled] += n_rows * weights[:, None] * errors
            yield self.metrics_of(truth)
