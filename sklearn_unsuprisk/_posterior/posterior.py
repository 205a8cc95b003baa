"""Average over hypotheses about the model and the labels' sampling, by their evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._logits import softmax
from sklearn_unsuprisk._posterior.hypotheses import (
    FROZEN,
    Hypothesis,
    for_trained_base,
    log_density_of_shares,
)
from sklearn_unsuprisk._posterior.label_sampling import Design, designs
from sklearn_unsuprisk._posterior.laplace import LaplaceFit, fit_laplace
from sklearn_unsuprisk._posterior.likelihood import ConditionalLikelihood, StratifiedLikelihood
from sklearn_unsuprisk._posterior.problem import Problem
from sklearn_unsuprisk._posterior.proposals import MakeProblem, Proposals, propose
from sklearn_unsuprisk._shares import total_variation

# The prior chance that a given `p0` is plainly wrong, as it is with its classes swapped.
_WRONG_SHARES = 0.02
# The way of picking that keeps the shares is taken if it is this likely, and the other would
# move this share of the rows.
_PLAUSIBLE, _MATERIAL = 0.1, 0.1
# The other reading is reported down to this probability, since the priors alone can make it small.
_CONCEIVABLE = 1e-3
# How fast the log odds that a model is unchanged grow, beyond the labeled rows' log probabilities.
_ODDS_PER_NAT = 5.0


@dataclass
class Component:
    """One hypothesis under one design of sampling, fitted."""

    hypothesis: Hypothesis
    # None without labels.
    label_sampling: str | None
    fit: LaplaceFit
    # The log probability of the hypothesis, the design and the labels together.
    log_joint: float
    probabilities: np.ndarray
    # Minus the log chance that a row is left unlabeled, for each class that it may have.
    hazards: np.ndarray | float = 0.0
    picks_mistakes: bool = False


@dataclass
class Posterior:
    """What is known of the classes of a sample's rows."""

    # Its `shares` are None if the labels overruled them.
    problem: Problem
    proposals: Proposals
    components: list[Component]
    # The shares under another way of picking the labels, which the data can't rule out.
    rival_shares: np.ndarray | None = None

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        return float(logsumexp([part.log_joint for part in self.components]))

    @cached_property
    def weights(self) -> np.ndarray:
        """Each component's probability."""
        return np.exp([part.log_joint - self.log_evidence for part in self.components])

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Each row's probabilities.

        Labels such as alerts say little about rows with other scores, so the further a row lies
        from them, the higher the odds that the model is unchanged there.
        """
        mean = np.tensordot(self.weights, [part.probabilities for part in self.components], 1)
        if self.problem.shares is not None or self.label_sampling in (None, "random"):
            return mean
        unchanged = self.weights @ [part.hypothesis.is_unchanged for part in self.components]
        own = self.problem.own_probabilities
        distances = _beyond_labeled(np.log(own + 1e-6), self.problem.labeled)
        # The root halves the log probability of no change, whose evidence comes from other rows.
        posterior_weight = 1 / (1 + np.sqrt(unchanged) * np.expm1(_ODDS_PER_NAT * distances))
        return posterior_weight * mean + (1 - posterior_weight) * own

    @property
    def shares(self) -> np.ndarray:
        """The shares that were given, or else found."""
        if self.problem.shares is not None:
            return self.problem.shares
        return self.probabilities[: self.problem.sample.n_uniform].mean(0)

    @property
    def still_right(self) -> float:
        """The probability that the model needs no more than a temperature and offsets."""
        return float(self.weights @ [not part.hypothesis.pools_experts for part in self.components])

    @property
    def label_sampling(self) -> str | None:
        """The likeliest way in which the labels were picked."""
        names = [part.label_sampling for part in self.components]
        return max(names, key=lambda name: self.weights @ [name == other for other in names])

    @property
    def picks_mistakes(self) -> float:
        """The probability that rows were labeled for being the model's mistakes."""
        return float(self.weights @ [part.picks_mistakes for part in self.components])

    @property
    def expert_weights(self) -> np.ndarray:
        """The mean weight of each expert's logits."""
        return self.weights @ [part.fit.weights for part in self.components]

    @property
    def held_out_probabilities(self) -> np.ndarray:
        """Probabilities from the weights and the offsets alone, which hardly fit any one label."""
        experts = self.proposals.with_model(self.problem)[1]
        parts = [softmax(part.fit.logits(experts, n_functions=1)) for part in self.components]
        return np.tensordot(self.weights, parts, 1)

    @property
    def expert_summary(self) -> Evidence:
        """Each expert's accuracy on held-out labels, and its part of the weights."""
        tested, codes = self.proposals.tested, self.problem.codes
        is_right = self.proposals.held_out[:, tested].argmax(2) == codes[tested]
        accuracy = is_right.mean(1) if len(tested) else np.full(len(is_right), np.nan)
        weights = self.expert_weights.clip(min=1e-12)
        return Evidence(self.proposals.names, accuracy, weights / weights.sum())

    def given_by_class(self, is_by_class: bool) -> Posterior:
        """Return the posterior, given that the labels were picked by class, or weren't."""
        parts = [p for p in self.components if (p.label_sampling == "by_class") == is_by_class]
        return Posterior(self.problem, self.proposals, parts)


def fit_posterior(problem: Problem, make_problem: MakeProblem, label_sampling: str) -> Posterior:
    """Weigh the experts, the hypotheses, the designs of sampling and the given shares."""
    proposals, candidates = propose(problem, make_problem), designs(problem, label_sampling)
    hypotheses = FROZEN if problem.is_frozen else for_trained_base(proposals.logits)
    posterior = average(problem, proposals, hypotheses, candidates)
    if problem.shares is not None and candidates:
        # Shares are either met or ignored, since a compromise would be neither.
        # If `p0` is wrong, equal shares are no better a guess.
        uneven = [replace(hypothesis, pseudo_count=0.0) for hypothesis in hypotheses]
        without_shares = average(replace(problem, shares=None), proposals, uneven, candidates)
        log_odds = np.log(_WRONG_SHARES) + log_density_of_shares(problem, pools_experts=True)
        if without_shares.log_evidence + log_odds > posterior.log_evidence:
            posterior = without_shares
    if posterior.problem.shares is None and candidates and label_sampling == "auto":
        return _on_the_safe_side(posterior)
    return posterior


def average(
    problem: Problem,
    proposals: Proposals,
    hypotheses: Sequence[Hypothesis],
    candidates: list[Design],
) -> Posterior:
    """Fit each hypothesis under each candidate design, of which there are none without labels."""
    if not candidates:
        components = [_from_prior(problem, proposals, hypothesis) for hypothesis in hypotheses]
    else:
        components = [
            _from_labels(problem, proposals, hypothesis, design)
            for hypothesis in hypotheses
            for design in candidates
            # Every label of a drifted model may be a mistake, so those two can't be told apart.
            if not (hypothesis.has_drifted and design.picks_mistakes)
        ]
    return Posterior(problem, proposals, components)


def _from_prior(problem: Problem, proposals: Proposals, hypothesis: Hypothesis) -> Component:
    prior = hypothesis.prior(problem, len(proposals.names))
    coefficients = np.zeros((prior.basis.shape[1], problem.sample.n_classes))
    fit = LaplaceFit(prior, prior.weight_mean, coefficients, 0.0)
    probabilities = problem.probabilities(
        fit.logits(proposals.logits) if hypothesis.pools_experts else problem.base
    )
    return Component(hypothesis, None, fit, hypothesis.log_probability(problem), probabilities)


def _from_labels(
    problem: Problem, proposals: Proposals, hypothesis: Hypothesis, design: Design
) -> Component:
    prior, subsample = hypothesis.prior(problem, len(proposals.names)), problem.sample.subsample
    settings = subsample, design.strata, hypothesis.pseudo_counts(problem)
    if problem.is_frozen and not hypothesis.pools_experts:
        likelihood = StratifiedLikelihood(*settings)
    else:
        fixed = problem.own_probabilities if problem.is_frozen else None
        likelihood = ConditionalLikelihood(*settings, fixed)
    logits, held_out = proposals.with_model(problem)
    fit = fit_laplace(prior, held_out, likelihood)
    log_joint = hypothesis.log_probability(problem) + design.log_prior + fit.log_evidence
    probabilities = problem.probabilities(fit.logits(logits))
    hazards = likelihood.hazards[design.strata]
    return Component(
        hypothesis, design.name, fit, log_joint, probabilities, hazards, design.picks_mistakes
    )


def _on_the_safe_side(posterior: Posterior) -> Posterior:
    """Unequal labels by class look like new shares. Where either may be so, keep the shares."""
    expected = posterior.problem.expected_shares
    readings = [posterior.given_by_class(is_by_class) for is_by_class in (True, False)]
    safe, rival = sorted(readings, key=lambda reading: total_variation(reading.shares, expected))
    is_plausible = safe.log_evidence - posterior.log_evidence > np.log(_PLAUSIBLE)
    if not is_plausible or total_variation(safe.shares, rival.shares) <= _MATERIAL:
        return posterior
    if rival.log_evidence - posterior.log_evidence > np.log(_CONCEIVABLE):
        safe.rival_shares = rival.shares
    return safe


def _beyond_labeled(scores: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """Return, as a column, how far each row's scores lie outside the labeled rows' range."""
    nearest = scores.clip(scores[labeled].min(0), scores[labeled].max(0))
    return np.abs(scores - nearest).max(1, keepdims=True)
