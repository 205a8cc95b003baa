"""A model's new rows beside its reference rows."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state, indexable

from sklearn_unsuprisk._geometry.space import RowSpace
from sklearn_unsuprisk._posterior.sample import SAMPLE_ROWS
from sklearn_unsuprisk._sklearn import count_rows, take_rows
from sklearn_unsuprisk._table.columns import DATE, IDENTIFIER, ONE_HOT
from sklearn_unsuprisk._table.reading import Table, check_table
from sklearn_unsuprisk._table.reservoir import stack_rows
from sklearn_unsuprisk._training.rows import sample_rows
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows, encode_labels
from sklearn_unsuprisk.assess._quantify import Quantified, quantify
from sklearn_unsuprisk.assess._stand_in import stand_in
from sklearn_unsuprisk.assess._two_sample import Difference, TwoSamples, scores_differ
from sklearn_unsuprisk.classify._bases import copy_trained, labels_in, read_reference
from sklearn_unsuprisk.classify._tuning import Tuning

_MIN_ROWS, _MAX_ROWS = 20, 20_000
# Drift beyond the shares counts if it is this certain, and no weaker than this AUROC.
_LEVEL, _NOTICEABLE = 0.005, 0.53


class Comparison:
    """Samples both kinds of row, and runs the model on them."""

    def __init__(
        self, model: Any, X: Rows, y: Any, reference: Any, unlabeled_label: Any, random_state: Any
    ) -> None:
        (X,) = indexable(X)
        n_rows = min(count_rows(X), count_rows(read_reference(reference, None)[0]))
        if n_rows < _MIN_ROWS:
            raise ValueError(
                f"X and reference need {_MIN_ROWS} rows each to be compared, but one has {n_rows}."
            )
        self.rng = rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
        labels = {*labels_in(y, unlabeled_label, X), *read_reference(reference, None)[1]}
        base = copy_trained(model, X, np.array(list(labels)))
        X_old, old_codes = read_reference(reference, base.classes)
        if len(np.unique(old_codes)) < 2:
            raise ValueError("reference must hold rows of at least two classes.")
        codes = encode_labels(y, unlabeled_label, count_rows(X), base.classes)[1]
        rows = sample_rows(len(old_codes), _MAX_ROWS, rng)
        self.X_old, self.old_codes = take_rows(X_old, rows), old_codes[rows]
        counts = np.bincount(old_codes, minlength=len(base.classes))
        self.old_shares = counts / counts.sum()
        trainer = Trainer(torch.device("cpu"), rng)
        old = self.X_old, self.old_codes
        self.tuning = Tuning(base, X, codes, None, old, "auto", None, "hinge", _MAX_ROWS, trainer)
        self.model = self.tuning.seen.model
        # The sample, then the other rows that were drawn.
        self.predicted, self.logits = self.tuning.seen.predicted, self.tuning.seen.logits
        if len(self.tuning.drawn.others):
            predicted, logits = self._run(take_rows(X, self.tuning.drawn.others))
            self.predicted = np.r_[self.predicted, predicted]
            self.logits = np.r_[self.logits, logits]
        # How many rows of X each stands for.
        self.worth = self.tuning.drawn.weights
        is_fair = rng.random(len(self.worth)) * self.worth.max() <= self.worth
        self.fair = rng.permutation(np.flatnonzero(is_fair))
        self._compare_columns()
        self.old_predicted, self.old_logits = self._run(self.X_old)
        self.new_logits = self.logits[self.fair]
        self.reference_accuracy = self.accuracy_before
        codes = self.old_codes[: len(self.samples.old)]
        trees = stand_in(self.samples, codes, len(base.classes), rng)
        self.trees_accuracy = float(np.mean(trees.old.argmax(1) == codes))
        self.has_seen_reference = self._has_seen_reference()
        if self.has_seen_reference:
            self.old_logits, self.new_logits = trees
            self.old_codes = self.old_codes[: len(self.old_logits)]
            self.old_predicted = self.old_logits.argmax(1)
            for name in ("quantified", "beyond_shares"):
                self.__dict__.pop(name, None)

    def _run(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's class numbers and logits."""

        def both(inputs: Rows) -> np.ndarray:
            logits = self.model.logits(inputs)
            return np.c_[self.model.predicted(inputs, logits), logits]

        found = self.model.map_inputs(both, X)
        return found[:, 0].astype(int), found[:, 1:]

    def _compare_columns(self) -> None:
        """Encode the user's own columns or, if X is no table, what the model compares."""
        tuning, seen = self.tuning, self.tuning.seen
        new = take_rows(tuning.X, tuning.drawn.rows[self.fair[:SAMPLE_ROWS]])
        old = take_rows(self.X_old, slice(SAMPLE_ROWS))
        try:
            in_order, *parts = _shared_columns(
                take_rows(tuning.X, np.sort(tuning.drawn.rows)), old, new
            )
            table = Table.fit(in_order)
        except ValueError:
            table = None
        if table is None or (table.columns is None and len(table.row_shape) > 1):
            self.names = None
            table, cells = seen.space.table, [seen.cells(self.model.inputs(X)) for X in (old, new)]
        else:
            for column in table.columns or ():  # new rows are later, and that is no drift
                is_only_time = column.kind == DATE and len(table.columns or ()) > 1
                column.kind = IDENTIFIER if is_only_time else column.kind
            self.names = [_name(table, column) for column in table.kept] or None
            cells = [table.read(part) for part in parts]
        self.space = RowSpace.fit(table, stack_rows(*cells), self.rng)
        columns = [self.space.columns(part) for part in cells]
        self.samples = TwoSamples(*columns, *map(self.space.coordinates, columns))

    def moved_columns(self) -> pd.Series:
        """Return how far each of the user's columns has moved, the furthest first."""
        if self.names is None or self.space.encoder is None:
            return pd.Series(dtype=float, name="moved")
        gaps = pd.Series(self.samples.movements()).groupby(self.space.encoder.sources).max()
        return pd.Series(gaps.to_numpy(), self.names, name="moved").sort_values(ascending=False)

    def _has_seen_reference(self) -> bool:
        """Whether it scores those rows unlike new ones that look the same, or all but perfectly."""
        codes, margin = self.old_codes, 5 / len(self.samples.old)
        if 10 * (1 - self.reference_accuracy) + margin < 1 - self.trees_accuracy:
            return True
        weights = (self.quantified.shares + 1e-9)[codes] / np.bincount(codes)[codes]
        return scores_differ(self.old_logits, self.new_logits, weights) and self.shares_explain

    @property
    def accuracy_before(self) -> float:
        """The accuracy on old rows that weren't trained on."""
        return float(np.mean(self.old_predicted == self.old_codes))

    @cached_property
    def quantified(self) -> Quantified:
        """The new shares, if nothing else has changed."""
        return quantify(self.old_logits, self.old_codes, self.new_logits, self.rng)

    @cached_property
    def difference(self) -> Difference:
        """How the new rows differ from the old."""
        return self.samples.compare(self.rng)

    @cached_property
    def beyond_shares(self) -> Difference:
        """How they differ from the old rows in the new shares."""
        codes = self.old_codes[: len(self.samples.old)]
        shares = np.r_[self.quantified.shares[None], self.quantified.draws]
        return self.samples.compare(self.rng, shares[:, codes] / np.bincount(codes)[codes])

    @property
    def shares_explain(self) -> bool:
        """Whether new class shares alone account for any change."""
        return self.beyond_shares.p_value > _LEVEL or self.beyond_shares.auroc < _NOTICEABLE


def _shared_columns(*tables: Rows) -> list[Rows]:
    """Return checked tables; frames with the columns that all have, in the first one's order."""
    checked = [check_table(X) for X in tables]
    if not all(isinstance(X, pd.DataFrame) and X.columns.is_unique for X in checked):
        return checked
    names = [name for name in checked[0] if all(name in X for X in checked)]
    return [X[names] for X in checked]


def _name(table: Table, column: Any) -> Any:
    first, last = (table.name_of(column.sources[end]) for end in (0, -1))
    return f"{first} to {last}" if column.kind == ONE_HOT else first
