"""Coordinates in which the rows of any table can be compared."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.columns import DATE
from sklearn_unsuprisk._table.components import Components
from sklearn_unsuprisk._table.encoding import Encoder, robust_scale
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._validation import Rows

_N_COMPONENTS = 100
# Clipping scaled cells here stops a few wild rows from passing for a class.
_WILD_LIMIT = 10.0
# How far each number moves towards its rank, which is interpolated between this many.
_EVENNESS, _N_KNOTS = 0.8, 17
# A smaller share of the rows, far from the rest, is outliers rather than a mode.
_SMALLEST_MODE = 0.1


@dataclass
class RowSpace(Part):
    """Reads and encodes rows, evens out skewed columns, and keeps the main components.

    Wide sparse rows have no `encoder`: they stay sparse, and are only weighted.
    """

    table: Table
    encoder: Encoder | None
    # Each number's value at some quantiles, and what those are mapped to.
    knots: np.ndarray | None
    heights: np.ndarray | None
    weights: np.ndarray
    components: Components

    @classmethod
    def fit(
        cls,
        table: Table,
        cells: Rows,
        rng: np.random.Generator,
        is_blind: bool = False,
    ) -> RowSpace:
        """Fit to some cells.

        It `is_blind` if classes are to be found from nothing but gaps between the rows,
        which evening out would close.
        """
        self = cls(table, None, None, None, np.ones(1), Components(np.empty(0), np.empty(0)))
        if sparse.issparse(cells):
            self.weights = sparse_weights(cells)
        else:
            cells = cells.reshape(len(cells), -1)
            is_category = table.is_category if table.columns else np.zeros(cells.shape[1], bool)
            self.encoder = Encoder.fit(cells, is_category)
            encoded = self.encoder(cells, _WILD_LIMIT)
            if is_blind:
                dates = [i for i, column in enumerate(table.kept) if column.kind == DATE]
                self.weights = _shared_with_others(encoded, self.encoder.sources, dates)
                # Gaps come in blocks, as a join leaves them, and so would vouch for each other.
                n_numbers = len(self.encoder.numbers)
                self.weights[n_numbers : n_numbers + len(self.encoder.gapped)] = 0
                self.weights[:n_numbers] *= _bimodality(encoded[:, :n_numbers])
            else:
                self.knots, self.heights = _evened(encoded[:, : len(self.encoder.numbers)])
        self.components = Components.fit(self.encode(cells), _N_COMPONENTS, rng)
        return self

    def encode(self, cells: Rows) -> Rows:
        """Return the encoded columns, before they are rotated."""
        if self.encoder is None:
            return sparse.csr_array(cells) @ sparse.diags_array(self.weights)
        cells = cells.toarray() if sparse.issparse(cells) else cells
        encoded = self.encoder(
            cells.reshape(len(cells), math.prod(cells.shape[1:])).astype(float, copy=False),
            _WILD_LIMIT,
        )
        if self.knots is not None and self.heights is not None:
            numbers = encoded[:, : len(self.knots)]
            numbers[:] = _interpolated(numbers.T, self.knots, self.heights).T
        return encoded * self.weights if len(self.weights) > 1 else encoded

    def columns(self, cells: Rows) -> np.ndarray:
        """Return the encoded columns or, where those stay sparse, their components."""
        encoded = self.encode(cells)
        return self.components(encoded) if self.encoder is None else encoded

    def coordinates(self, columns: np.ndarray) -> np.ndarray:
        """Return the main components of what `columns` gave."""
        return columns if self.encoder is None else self.components(columns)


def sparse_weights(rows: Rows) -> np.ndarray:
    """Sparse columns share a unit, like TF-IDF weights; only those that dwarf it shrink."""
    rows = sparse.csr_array(rows, dtype=float)
    deviations = np.sqrt((rows.power(2).mean(0) - rows.mean(0) ** 2).clip(min=0))
    sizes = np.abs(rows.data[rows.data != 0])
    return 1 / deviations.clip(min=np.median(sizes) if len(sizes) else 1.0)


def _evened(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.linspace(0, len(numbers) - 1, _N_KNOTS).astype(int)
    knots = np.sort(numbers, axis=0)[quantiles].T
    ranks = np.sign(knots[:, :, None] - knots[:, None]).mean(2) * np.sqrt(3)
    return knots, _EVENNESS * ranks + (1 - _EVENNESS) * knots


def _interpolated(numbers: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return `np.interp` of each row of `numbers`, for all at once and without its searches."""
    numbers = np.ascontiguousarray(numbers).clip(knots[:, :1], knots[:, -1:])
    widths, rises = np.diff(knots), np.diff(heights)
    slopes = np.divide(rises, widths, out=np.zeros(widths.shape), where=widths > 0)
    is_beyond = numbers >= knots.T[1:-1, :, None]
    first_segments = widths.shape[1] * np.arange(len(knots))[:, None]
    segments = first_segments + is_beyond.view(np.uint8).sum(0, dtype=np.uint8)
    along = numbers - knots[:, :-1].take(segments)
    return heights[:, :-1].take(segments) + slopes.take(segments) * along


def _bimodality(numbers: np.ndarray) -> np.ndarray:
    """Weigh each measurement by its spread over that within its two modes (Otsu, 1979).

    Scaling to unit variance squeezes a column with two clear modes, which then drowns among many.
    """
    ordered, n_rows = np.sort(numbers - numbers.mean(0), axis=0), len(numbers)
    n_below = np.arange(1, n_rows)[:, None]
    between = ordered.cumsum(0)[:-1] ** 2 / (n_below * (n_rows - n_below))
    is_allowed = np.minimum(n_below, n_rows - n_below) >= _SMALLEST_MODE * n_rows
    explained = between.max(0, where=is_allowed, initial=0) / (ordered.var(0) + 1e-12)
    # Repeated values make modes of their own, which are no sign of classes.
    is_measurement = np.mean(np.diff(ordered, axis=0) > 0, axis=0) > 0.5
    # One cut leaves a quarter of a uniform column's variance, and more of a peaked one's.
    return np.where(is_measurement, 0.25 / (1 - explained).clip(0.05, 0.25), 1) ** 0.5


def _shared_with_others(encoded: np.ndarray, sources: np.ndarray, dates: list[int]) -> np.ndarray:
    """Weigh each date and two-valued column by how well the other typed columns predict it.

    Any category or day splits the rows cleanly, so alone it is no sign of classes.
    """
    is_flag = np.all((encoded == encoded.min(0)) | (encoded == encoded.max(0)), axis=0)
    is_flag |= np.isin(sources, dates)
    weights = np.ones(encoded.shape[1])
    if not is_flag.any() or np.ptp(sources) == 0 or encoded.shape[1] > 2000:
        return weights
    centred = encoded - encoded.mean(0)
    inverse = np.linalg.inv(centred.T @ centred + 0.01 * len(centred) * np.eye(len(weights)))
    products = centred @ inverse
    kept = 1 - np.sum(products * centred, axis=1, keepdims=True).clip(max=0.9)
    for source in np.unique(sources[is_flag]):
        own = np.flatnonzero(sources == source)
        # A block of the inverse gives the regression of these columns on all others.
        errors = np.linalg.solve(inverse[np.ix_(own, own)], products[:, own].T).T / kept
        explained = 1 - np.sum(errors**2) / (np.sum(centred[:, own] ** 2) + 1e-12)
        weights[own[is_flag[own]]] = np.sqrt(np.clip(explained, 0.01, 1))
    return weights


@dataclass
class LinearSpace:
    """The main components of scaled columns: a map that folds into a linear layer."""

    weights: np.ndarray
    components: Components

    @classmethod
    def fit(cls, rows: Rows, rng: np.random.Generator) -> LinearSpace:
        """Fit to finite numbers."""
        if sparse.issparse(rows):
            weights = sparse_weights(rows)
            scaled = sparse.csr_array(rows) @ sparse.diags_array(weights)
        else:
            rows = rows.reshape(len(rows), -1).astype(float)
            center, scale = robust_scale(rows)
            weights, middle = 1 / scale, center / scale
            scaled = (rows * weights).clip(middle - _WILD_LIMIT, middle + _WILD_LIMIT)
        return cls(weights, Components.fit(scaled, _N_COMPONENTS, rng))

    def __call__(self, rows: Rows) -> np.ndarray:
        """Return the rows' coordinates, with wild ones drawn in."""
        scaled = rows.reshape(rows.shape[0], -1) @ sparse.diags_array(self.weights)
        limit = _WILD_LIMIT * np.sqrt(len(self.weights))
        return self.components(scaled).clip(-limit, limit)

    def on_columns(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewrite weights on the coordinates as weights, and a bias, on the rows."""
        on_scaled = self.components.axes @ weight
        bias = -self.components.center @ on_scaled
        on_scaled *= self.weights[:, None]
        return on_scaled, bias
