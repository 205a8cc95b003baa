"""What may have become of the model, as priors on the logits of the new rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from sklearn_unsuprisk._logits import shrunk_offsets, softmax
from sklearn_unsuprisk._posterior.laplace import GaussianPrior
from sklearn_unsuprisk._posterior.problem import Problem

# Known shares leave the offsets this part of their spread.
OFFSET_ROOM = 0.3
# A frozen model's shares are worth this many labels, and each class gets Jeffreys' half more.
_SHARES_WORTH, _PER_CLASS = 6.0, 0.5
# The spread of the offsets that take a frozen model to the true shares: if it is still right,
# the same if the reference tells how far the shares have moved, and under drift.
_SHIFT_SD, _KNOWN_SHIFT_SD, _DRIFT_SD = 0.7, 0.25, 2.0


@dataclass(frozen=True)
class Hypothesis:
    """A prior on ``logits = weights @ experts + offsets + amplitude * (a Gaussian process)``."""

    probability: float
    # Whether the experts' weights are about equal, or all on the model.
    pools_experts: bool
    weight_sd: float
    offset_sd: float
    amplitude: float
    # Dirichlet pseudo-counts for each class, which hold unknown shares near equal.
    pseudo_count: float = 0.0
    # The sum of the weights: more than 1 if the model is less sure than it could be.
    slope: float = 1.0
    # The spread of a Gaussian process on the model's own scores.
    curve_sd: float = 0.0

    @property
    def has_drifted(self) -> bool:
        """Whether the model may be wrong where it is sure."""
        return self.pools_experts or self.curve_sd >= 1

    @property
    def is_unchanged(self) -> bool:
        """Whether the model is right as it is."""
        return self.offset_sd == 0 and self.slope == 1

    def prior(self, problem: Problem, n_experts: int) -> GaussianPrior:
        """Return the prior for the problem's rows. The model is the first expert."""
        mean = np.full(n_experts, 1 / n_experts) if self.pools_experts else np.eye(n_experts)[0]
        offset_sd = self.offset_sd * (1.0 if problem.shares is None else OFFSET_ROOM)
        basis = np.full((len(problem.codes), 1), offset_sd)
        unexplained = np.zeros(len(basis))
        if self.amplitude:
            basis = np.c_[basis, self.amplitude * problem.sample.basis]
            unexplained = self.amplitude**2 * problem.sample.unexplained_variance
        if self.curve_sd:
            basis = np.c_[basis, self.curve_sd * problem.curve_basis]
        return GaussianPrior(self.slope * mean, self.weight_sd * (mean > 0), basis, unexplained)

    def pseudo_counts(self, problem: Problem) -> np.ndarray:
        """Return the Dirichlet prior on the shares."""
        if problem.shares is not None:
            return np.zeros(problem.sample.n_classes)
        if problem.is_frozen:
            return _SHARES_WORTH * problem.expected_shares + _PER_CLASS
        return np.full(problem.sample.n_classes, self.pseudo_count)

    def log_probability(self, problem: Problem) -> float:
        """Return its log probability, times the density of the given or the expected shares."""
        if problem.shares is not None:
            return np.log(self.probability) + log_density_of_shares(problem, self.pools_experts)
        # The height of the Dirichlet density at its mode, relative to a flat one.
        k, concentration = problem.sample.n_classes, 1 + self.pseudo_count
        log_norm = gammaln(k * concentration) - k * gammaln(concentration) - gammaln(k)
        return float(np.log(self.probability) + log_norm - self.pseudo_count * k * np.log(k))


# For a model that came trained. It is still right, or only the shares have moved; either way it
# may be timid, as forests are. Or the rows have drifted, a little or a lot.
FROZEN = (
    Hypothesis(0.385, pools_experts=False, weight_sd=0.3, offset_sd=0.0, amplitude=0.0),
    Hypothesis(0.115, pools_experts=False, weight_sd=1.0, offset_sd=0.0, amplitude=0.0, slope=3.0),
    Hypothesis(0.1, pools_experts=False, weight_sd=0.4, offset_sd=1.0, amplitude=0.0),
    Hypothesis(0.1, pools_experts=False, weight_sd=1.0, offset_sd=1.0, amplitude=0.0, slope=3.0),
    Hypothesis(0.15, pools_experts=True, weight_sd=0.2, offset_sd=1.5, amplitude=1.0),
    Hypothesis(0.15, pools_experts=True, weight_sd=0.2, offset_sd=1.5, amplitude=3.0),
)
# For one that is trained on the few labels. If the rows cluster by their class, the classes are
# about equally common, or not, or lie far apart.
_CLUSTERS_HELP = (
    Hypothesis(
        1 / 3,
        pools_experts=True,
        weight_sd=0.15,
        offset_sd=0.5,
        amplitude=0.7,
        pseudo_count=20.0,
        slope=1.4,
    ),
    Hypothesis(1 / 3, pools_experts=True, weight_sd=0.15, offset_sd=1.0, amplitude=1.2),
    Hypothesis(1 / 3, pools_experts=True, weight_sd=0.15, offset_sd=1.0, amplitude=1.2, slope=2.0),
)
# If they cluster by something else, only the base counts. It may be too sure of itself.
_CLUSTERS_MISLEAD = (
    Hypothesis(0.7, pools_experts=False, weight_sd=0.25, offset_sd=0.3, amplitude=0.0),
    Hypothesis(0.3, pools_experts=False, weight_sd=0.2, offset_sd=0.3, amplitude=0.3, slope=0.3),
)
# The chance that they help is this power of the experts' agreement with the base, within bounds.
_AGREEMENT_POWER, _HELP_BOUNDS = 8, (0.02, 0.9)


def for_trained_base(experts: np.ndarray) -> list[Hypothesis]:
    """Return the hypotheses, given the logits of the base and then of the other experts.

    Clusters that are classes refine what the base says, and other clusters cut across it.
    All rows show which it is, where a handful of labels can't.
    """
    base, rows = experts[0] - experts[0].mean(0), np.arange(experts.shape[1])
    # How far above chance the base rates the others' classes, and its own.
    of_others, of_own = (
        base[rows, logits.argmax(1)].mean() + 1e-6 for logits in (experts[1:].mean(0), experts[0])
    )
    agreement = np.clip(of_others / of_own, 0, 1)
    helps = float(np.clip(agreement**_AGREEMENT_POWER, *_HELP_BOUNDS))
    return [
        replace(hypothesis, probability=chance * hypothesis.probability)
        for chance, family in ((helps, _CLUSTERS_HELP), (1 - helps, _CLUSTERS_MISLEAD))
        for hypothesis in family
    ]


def log_density_of_shares(problem: Problem, pools_experts: bool) -> float:
    """Return how well the given shares suit a frozen model, by the offsets that they need."""
    if problem.shares is None or not problem.is_frozen:
        return 0.0
    shares, reference = problem.shares.clip(min=1e-6), problem.sample.reference
    logits = problem.base[: problem.sample.n_uniform]
    offsets = shrunk_offsets(logits, shares)
    probabilities = softmax(logits + offsets)
    # K offsets have K - 1 degrees of freedom.
    free = 1 - 1 / len(shares)
    # A sample misses its shares by luck, and a sure model needs large offsets to follow that.
    sensitivity = np.mean(probabilities * (1 - probabilities), axis=0) / free
    sampling_variance = shares * (1 - shares) / len(logits) / (sensitivity**2 + 1e-12)

    sd = _DRIFT_SD if pools_experts else _SHIFT_SD
    if reference is not None and not pools_experts:
        offsets, sd = offsets - np.log(shares / reference.shares), _KNOWN_SHIFT_SD
    variances = sd**2 + sampling_variance
    deviations = offsets - np.average(offsets, weights=1 / variances)
    return float(-(free * np.log(variances).sum() + np.sum(deviations**2 / variances)) / 2)
