"""A model's new rows beside its reference rows: what has changed, and what still holds."""

from functools import cached_property

import numpy as np

from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk.assess._columns import Columns
from sklearn_unsuprisk.assess._deployment import MAX_ROWS, Deployment, Predictions
from sklearn_unsuprisk.assess._quantify import ShareEstimate, quantify
from sklearn_unsuprisk.assess._surrogate import Surrogate, fit_surrogate
from sklearn_unsuprisk.assess._two_sample import Difference, scores_differ

# The test learns on half of the rows and scores the other, and needs about ten in each.
_MIN_ROWS = 20
# Drift beyond the shares counts from this p-value.
_LEVEL = 0.005
# A model with under this part of the surrogate's errors may have been trained on the reference.
_SUSPECT_ERRORS = 0.7
# With under this part, it was.
_BY_HEART_ERRORS = 0.1


class Comparison:
    """Compares the reference with a uniform draw of the new rows."""

    def __init__(self, deployment: Deployment, is_held_out: bool = False) -> None:
        assert deployment.reference is not None
        (X_old, codes), subsample, rng = deployment.reference, deployment.subsample, deployment.rng
        n_rows = min(count_rows(deployment.X), len(codes))
        if n_rows < _MIN_ROWS:
            raise ValueError(
                f"X and reference need {_MIN_ROWS} rows each to be compared, but one has {n_rows}."
            )
        if len(np.unique(codes)) < 2:
            raise ValueError("reference must hold rows of at least two classes.")
        self.is_held_out = is_held_out
        self.deployment, n_classes = deployment, len(deployment.classes)
        self.old_shares = np.bincount(codes, minlength=n_classes) / len(codes)
        rows = sample_rows(len(codes), MAX_ROWS, rng)
        self.old_codes, self.old = codes[rows], deployment.predictions(take_rows(X_old, rows))
        self.columns = Columns.of(
            take_rows(X_old, rows),
            take_rows(deployment.X, subsample.rows[: subsample.n_uniform]),
            deployment.model_sample,
            deployment.column_kinds,
            rng,
        )
        self.changes = self.columns.changes()
        self.difference = self.columns.samples.compare(rng)

        new_logits = deployment.model_sample.logits[: subsample.n_uniform]
        if len(subsample.others):
            others = deployment.predictions(take_rows(deployment.X, subsample.others))
            new_logits = np.r_[new_logits, others.logits]
        self.share_estimate = quantify(self.old.logits, self.old_codes, new_logits, rng)
        self.beyond_shares = self._beyond_shares()
        self.has_seen_reference = not is_held_out and self._has_seen_reference(new_logits)
        if self.has_seen_reference:
            self.share_estimate = self.by_surrogate
            self.beyond_shares = self._beyond_shares()

    @cached_property
    def surrogate(self) -> Surrogate:
        """The logits of a classifier that is surely held out, and owes nothing to the model."""
        codes, rng = self.old_codes[:SAMPLE_ROWS], self.deployment.rng
        columns = self.columns.without(self.deployment.model_sample.logged, rng)
        return fit_surrogate(columns, codes, len(self.old_shares), rng)

    @property
    def is_suspect(self) -> bool:
        """Whether there is any sign that the model was trained on the reference."""
        return not self.is_held_out and (self.has_seen_reference or self.leads_surrogate)

    @cached_property
    def by_surrogate(self) -> ShareEstimate:
        """The new shares as the surrogate sees them."""
        codes = self.old_codes[:SAMPLE_ROWS]
        return quantify(self.surrogate.old, codes, self.surrogate.new, self.deployment.rng)

    def _beyond_shares(self) -> Difference:
        """Compare the new rows with the old ones in the new shares."""
        codes, found = self.old_codes[:SAMPLE_ROWS], self.share_estimate
        shares = np.r_[found.shares[None], found.draws]
        weights = shares[:, codes] / np.bincount(codes)[codes]
        found_anew = self.columns.samples.compare(self.deployment.rng, weights)
        # A weak model can find wrong shares, so the old ones are a candidate too.
        return max(found_anew, self.difference, key=lambda difference: difference.p_value)

    def _has_seen_reference(self, new_logits: np.ndarray) -> bool:
        """Whether it scores those rows unlike new ones that look the same, or knows them by heart.

        Under drift the scores tell nothing, so a model that is all but perfect counts too.
        """
        codes = self.old_codes
        error = np.mean(self.old.predicted != codes)
        if self.leads_surrogate and error == 0:
            return True
        if self.shares_explain:
            weights = (self.share_estimate.shares + 1e-9)[codes] / np.bincount(codes)[codes]
            return scores_differ(self.old.logits, new_logits, weights)
        n_rows = len(self.surrogate.old)
        return bool((error + 0.5 / n_rows) / _BY_HEART_ERRORS < 1 - self.surrogate_accuracy)

    @property
    def leads_surrogate(self) -> bool:
        """Whether it is clearly better on the reference than the surrogate."""
        codes = self.old_codes[:SAMPLE_ROWS]
        own = self.old.predicted[:SAMPLE_ROWS] != codes
        other = self.surrogate.old.argmax(1) != codes
        is_sure = other.sum() - own.sum() > 3 * np.sqrt(np.sum(own != other))  # McNemar's test
        return bool(is_sure and own.mean() < _SUSPECT_ERRORS * other.mean())

    @property
    def old_counts(self) -> np.ndarray:
        """The number of sampled reference rows in each class."""
        return np.bincount(self.old_codes, minlength=len(self.old_shares))

    @property
    def surrogate_accuracy(self) -> float:
        """The accuracy of the surrogate on old rows that it didn't see."""
        return float(np.mean(self.surrogate.old.argmax(1) == self.old_codes[:SAMPLE_ROWS]))

    @property
    def held_out(self) -> tuple[Predictions, np.ndarray]:
        """Predictions for old rows that weren't trained on, and those rows' classes."""
        if self.has_seen_reference:
            logits = self.surrogate.old
            return Predictions(logits.argmax(1), logits), self.old_codes[:SAMPLE_ROWS]
        return self.old, self.old_codes

    @property
    def shares_explain(self) -> bool:
        """Whether new class shares alone account for any change."""
        return bool(self.beyond_shares.p_value > _LEVEL and self.changes["finding"].isna().all())
