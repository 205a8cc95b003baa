"""Read models of format 2. Nothing imports this module; it is loaded when such a model is.

Its table detectors had five row scorers in place of the cell model, and its text detectors a
linear blend. Its classifiers had a quantile transform of their own. They live on here, only
to score.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import pairwise_distances_argmin

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.held_out import is_extrapolated
from sklearn_unsuprisk._geometry.components import Components
from sklearn_unsuprisk._geometry.coordinates import Coordinates
from sklearn_unsuprisk._geometry.directions import Directions
from sklearn_unsuprisk._geometry.features import Features
from sklearn_unsuprisk._geometry.lengths import Lengths
from sklearn_unsuprisk._models.built_in import Reader
from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._saved.state import from_plain, renamed, rewritten, to_plain
from sklearn_unsuprisk._table.columns import DATE, NUMBER, ONE_HOT, level_keys
from sklearn_unsuprisk._table.encoding import Encoder, level_codes
from sklearn_unsuprisk._table.reading import Column, Table
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._table.vectors import LARGEST, flatten
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._cells.context import Context
from sklearn_unsuprisk.detect._explain import contributions, score_flat
from sklearn_unsuprisk.detect._review import HeldOutScores
from sklearn_unsuprisk.detect._score import Score
from sklearn_unsuprisk.detect._space import View
from sklearn_unsuprisk.ratio._inputs import NetworkInput

State = dict[str, Any]

# What format 3 adds to each class, at the values that mean "as before" or "not known".
_PARAMETERS: State = {
    "RiskClassifier": {"label_sampling": "auto", "column_kinds": None},
    "RatioEstimator": {"column_kinds": None},
    "D3REOutlierDetector": {"inlier_sampling": "auto", "time_ordered": "auto"},
}
_FITTED: State = {
    "RiskClassifier": {"label_sampling_": None},
    "PostTunedClassifier": {"still_right_": np.nan, "_base_correction": None},
}
_REPLACED = {
    *("RarityScorer", "ContextScorer", "RelationScorer", "CellScorer", "PairScorer"),
    "HeldOutScores",
}


def migrate(estimator: Any, saved: State) -> State:
    """Return a format-2 state in format 3."""
    saved = rewritten(saved, _with_coordinates)
    if "tuned" in saved:  # a `CorrectedClassifier`, which holds nothing else
        return saved
    parameters, fitted = dict(saved["parameters"]), dict(saved["fitted"])
    for base in type(estimator).__mro__:
        parameters |= _PARAMETERS.get(base.__name__, {})
        if saved["fitted"]:
            fitted |= _FITTED.get(base.__name__, {})
    if "_score" in fitted:
        fitted = _detector(renamed(fitted, _REPLACED, "Format2"))
    if "_weights" in fitted:
        fitted["_blend"] = to_plain(
            Format2TextBlend(fitted.pop("_weights"), fitted.pop("_evidence"))
        )
    if "_inlier_scores" in fitted:
        fitted["_chosen_offset"] = _chosen_offset(parameters, fitted)
    return saved | {"parameters": parameters, "fitted": fitted}


def _with_coordinates(part: State) -> State:
    """Return a part that held coordinates of its own with the fields that it now has."""
    match part:
        case {"name": "Features", "fields": {"space": space, "landmarks": landmarks}}:
            old = dict(space["fields"])
            table = old.pop("table")
            return to_plain(Features(table, cast(Any, Format2RowSpace(**old)), landmarks))
        case {"name": "NetworkInput", "fields": old}:
            coordinates = old["vectors"] and Coordinates(
                old["vectors"], components=old["components"]
            )
            return to_plain(NetworkInput(old["kind"], old["encoder"], coordinates))
        case {"name": "Reader", "fields": old}:
            return to_plain(_reader(**from_plain(old, None)))
        case {"name": "Directions", "fields": old}:
            lengths = Lengths(old["length"], kept=0.0, short=0.0, power=old["power"])
            rest = old["takes_roots"], old["center"], old["radius"]
            return to_plain(Directions(None, old["vectors"], lengths, *rest))
    return part


def _reader(table: Table, encoder: Encoder | None) -> Reader:
    """It limited dates alone."""
    if encoder is None:
        return Reader(table, None, None, changes_nothing=True)
    is_date = [table.kept[position].kind == DATE for position in encoder.numbers]
    is_plain = all(column.kind == NUMBER for column in table.columns or ())
    limits = np.outer([-1, 1], np.where(is_date, 2, np.inf))
    return Reader(table, encoder, limits, is_plain and not len(encoder.gapped))


def _chosen_offset(parameters: State, fitted: State) -> list[Any] | None:
    """Keep a threshold that stopped at the lowest inlier, where it would now be extrapolated."""
    settings = [parameters["contamination"], parameters["false_alarm_rate"]]
    chosen, scores = fitted.get("_chosen_offset"), fitted["_inlier_scores"]
    if (chosen and chosen[1:] == settings) or settings[0] != "auto":
        return chosen
    if not is_extrapolated(len(scores), settings[1]):
        return chosen
    return [float(scores[0] - 1e-9 * abs(scores[0])), *settings]


def _detector(fitted: State) -> State:
    table, held = from_plain(fitted["_table"], None), fitted["_reservoir"]
    is_wrong = np.zeros((len(held["marks"]), len(table.recorded)), dtype=bool)
    return fitted | {
        "_score": to_plain(Format2Score(fitted["_score"], table)),
        "_reservoir": held | {"is_wrong": is_wrong},
        "_texts": [],
        "inlier_sampling_": "random",
    }


@dataclass
class Format2RowSpace(Part):
    """Stands in for `Coordinates`: each number is mapped from its `knots` to its `heights`."""

    encoder: Encoder | None
    knots: np.ndarray | None
    heights: np.ndarray | None
    weights: np.ndarray
    components: Components

    def __call__(self, cells: Rows) -> np.ndarray:
        """Return where some cells lie."""
        if self.encoder is None:
            return self.components(sparse.csr_array(cells) @ sparse.diags_array(self.weights))
        encoded = self.encoder(flatten(cells), limit=10.0)
        if self.knots is not None and self.heights is not None:
            for numbers, knots, heights in zip(encoded.T, self.knots, self.heights, strict=False):
                numbers[:] = np.interp(numbers, knots, heights)
        return self.components(encoded * self.weights if len(self.weights) > 1 else encoded)


@dataclass
class Format2TextBlend(Part):
    """Stands in for the text detector's `Blend`: a weight for each scorer, and then a bias."""

    weights: np.ndarray
    evidence: Evidence

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        """Return scores that are higher for normal texts."""
        return self.weights[-1] - self.weights[:-1] @ terms


@dataclass
class Format2RarityScorer(Part):
    """The negative log density of a row, if its columns were independent."""

    surprises: np.ndarray

    def __call__(self, view: View) -> np.ndarray:
        """Return how odd each row is."""
        return view.places.look_up(self.surprises).sum(0)


@dataclass
class Format2ContextScorer(Part):
    """The negative log density of each cell given the row's others, summed."""

    rarity: Format2RarityScorer
    sizes: np.ndarray
    shares: np.ndarray
    effects: np.ndarray

    def __call__(self, view: View) -> np.ndarray:
        """Return how odd each row is."""
        context = Context(np.empty(0), self.sizes, self.shares, self.effects)
        return self.rarity(view) + context(view).sum(0)


@dataclass
class Format2RelationScorer(Part):
    """How far the numbers miss their regressions on the other columns."""

    weights: np.ndarray
    offsets: np.ndarray

    def __call__(self, view: View) -> np.ndarray:
        """Return how odd each row is."""
        misses = self.weights @ view.by_column[: self.weights.shape[1]] - self.offsets
        squares = np.square(misses.clip(-LARGEST, LARGEST), dtype=np.float32)
        return np.log(1 + squares / 4).sum(0, dtype=float)


@dataclass
class Format2CellScorer(Part):
    """A penalty for a row's worst cell."""

    suspicions: np.ndarray
    middle: np.ndarray
    reach: np.ndarray
    crowded: list[list[Any]]

    def __call__(self, view: View) -> np.ndarray:
        """Return each row's penalty."""
        furthest = (np.abs(view.numbers - self.middle) / self.reach).max(0, initial=1)
        worst = np.maximum(view.places.look_up(self.suspicions).max(0), np.log(furthest))
        for column, keys, suspicions in self.crowded:
            np.maximum(worst, suspicions[level_codes(view.cells[:, column], keys)], out=worst)
        return 12 * worst


@dataclass
class Format2PairScorer(Part):
    """A penalty for a row's least likely pair of levels."""

    columns: list[list[int]]
    suspicions: list[np.ndarray]

    def __call__(self, view: View) -> np.ndarray:
        """Return each row's penalty."""
        codes = view.places.slots - view.grid.starts[:, None] + (view.places.weights > 0.5)
        worst = np.zeros(len(view.cells))
        for (first, second), table in zip(self.columns, self.suspicions, strict=True):
            np.maximum(worst, table[codes[first], codes[second]], out=worst)
        return 6 * worst


@dataclass
class Format2HeldOutScores(HeldOutScores):
    """Its rows were hashed with unreadable texts as plain gaps."""

    def __call__(self, cells: Rows, scores: np.ndarray) -> np.ndarray:
        """Return the scores, with those of training rows replaced."""
        if isinstance(cells, np.ndarray):
            cells = np.where(np.isnan(cells), np.nan, cells)
        return super().__call__(cells, scores)


@dataclass
class Format2Score(Part):
    """Stands in for the detector's `Score`, around one of format 2 or 1."""

    score: Any
    table: Table
    has_cell_model = False

    @property
    def net(self) -> Net | None:
        """The ratio's networks."""
        return self.score.net

    @property
    def evidence(self) -> Evidence:
        """What was weighed."""
        return self.score.evidence

    def __call__(self, records: Records) -> np.ndarray:
        """Return the scores of a batch."""
        return self.score(records)

    def explain(self, records: Records) -> np.ndarray:
        """Return each cell's contribution, against baselines that hold no absolute dates."""
        if not isinstance(self.score, Score):
            return self.score.explain(records)
        view, baselines = self.score.view(records), self.score.baselines
        fallback = self.score.fallback and replace(self.score.fallback, clock=None)
        timeless = replace(self.score, clock=None, fallback=fallback)
        nearest = pairwise_distances_argmin(view.points, timeless.view(Records(baselines)).points)
        return contributions(lambda cells: timeless(Records(cells)), view.cells, baselines, nearest)

    def blame(self, records: Records, seen: Records) -> tuple[np.ndarray, list[Any]]:
        """Return each row's worst column, and the value seen in it that suits the row best."""
        columns = self.explain(records).argmin(1)
        rows = zip(flatten(records.cells), columns, strict=True)
        return columns, [self._expected(row, column, seen.cells) for row, column in rows]

    def _expected(self, row: np.ndarray, column: int, seen: Rows) -> Any:
        values = (seen if seen.ndim == 2 else seen.reshape(len(seen), -1))[:, [column]]
        is_category = self.table.is_category[column]
        candidates = _candidates(flatten(values).ravel(), is_category)
        trials = np.tile(row, (len(candidates), 1))
        trials[:, column] = candidates
        scores = score_flat(lambda cells: self(Records(cells)), trials, seen)
        middle = np.searchsorted(softmax(3 * scores).cumsum(), 0.5)
        best = candidates[scores.argmax() if is_category else middle]
        if self.table.columns is None or np.isnan(best):
            return best
        return _value_of(self.table, self.table.kept[column], best)


def _value_of(table: Table, column: Column, cell: float) -> Any:
    if column.kind == DATE:
        return pd.to_datetime(cell, unit="D").round("s")
    if column.kind == ONE_HOT:
        return table.name_of_hot(column, cell)
    if column.levels is None:
        return cell
    keys = level_keys(pd.Series(column.levels, dtype=object))
    return dict(zip(keys, column.levels, strict=True)).get(cell)


def _candidates(values: np.ndarray, is_category: bool) -> np.ndarray:
    if is_category:
        return pd.Series(values).value_counts(dropna=False).index[:100].to_numpy()
    shares = np.sin(np.linspace(0, np.pi / 2, 100)) ** 2
    return np.unique(np.sort(values)[np.rint(shares * (len(values) - 1)).astype(int)])
