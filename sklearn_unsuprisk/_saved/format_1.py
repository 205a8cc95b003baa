"""Read models of format 1. Nothing imports this module; it is loaded when such a model is.

Format 1 saved an estimator's attributes as they were. The pieces that have since been
replaced live on here, only to score, under names that later formats can save again.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import softplus

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._models.torch_module import LastLayer
from sklearn_unsuprisk._models.tuned import Correction, TunedModel
from sklearn_unsuprisk._saved.parts import Part, PlainModule
from sklearn_unsuprisk._saved.state import from_plain, renamed, to_plain
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._table.records import Records
from sklearn_unsuprisk._table.vectors import flatten
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import MAX_DENSE_COLUMNS, apply_module, as_input
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.detect._review import HeldOutScores
from sklearn_unsuprisk.losses import NonNegativeBregmanLoss
from sklearn_unsuprisk.ratio._base import in_batches
from sklearn_unsuprisk.ratio._images import as_images
from sklearn_unsuprisk.ratio._training import mean_output

State = dict[str, Any]

_REPLACED = {"Blend", "Closeness", "Projection", "TableScore"}


def migrate(estimator: Any, saved: State) -> State:
    """Return a format-1 state in format 2."""
    saved = renamed(saved, _REPLACED, "Format1")
    # Every parameter that format 2 added means "as before" at None.
    parameters = {name: saved.pop(name, None) for name in estimator._get_param_names()}
    state = from_plain(saved, None) | {"parameters": parameters}
    if "net_" in state:  # it was fitted
        shape = state.pop("_row_shape", None)
        state["_table"] = None if shape is None else Table(shape)
        for base in type(estimator).__mro__:
            _MIGRATIONS.get(base.__name__, lambda state: None)(state)
    # The text detector's last two have since become one part.
    schema = {*estimator._schema, "_weights", "_evidence"}
    fitted = {name: state.pop(name) for name in schema if name in state}
    del state["parameters"]
    return {"parameters": parameters, "fitted": to_plain(fitted), "others": to_plain(state)}


def _buffers(module: nn.Module, **shapes: Any) -> None:
    for name, shape in shapes.items():
        module.register_buffer(name, torch.zeros(shape, dtype=torch.float64))


class Format1Projection(PlainModule):
    """Scales and clips rows, and may keep their components and the length of the rest."""

    accepts_sparse = True
    center: Tensor
    scale: Tensor
    components: Tensor
    limit: Tensor

    def __init__(self, n_features: int, n_components: int | None, residual: bool) -> None:
        super().__init__(n_features=n_features, n_components=n_components, residual=residual)
        _buffers(self, limit=n_features, center=n_features, scale=n_features)
        _buffers(self, components=(n_features, n_components or 0))

    def forward(self, rows: Tensor) -> Tensor:
        """Return the coordinates of each row."""
        center = self.center / self.scale
        if rows.is_sparse:
            scaled = rows.clone()
            (owners, columns), values = scaled.indices(), scaled.values()
            values.div_(self.scale[columns])
            coordinates = scaled @ self.components - center @ self.components
            terms = values * (values - 2 * center[columns])
            length = center.square().sum().repeat(len(scaled)).index_add(0, owners, terms)
        else:
            scaled = ((rows.flatten(1) - self.center) / self.scale).clamp(-self.limit, self.limit)
            if self.config["n_components"] is None:
                return scaled
            coordinates, length = scaled @ self.components, scaled.square().sum(1)
        if not self.config["residual"]:
            return coordinates
        left_out = (length - coordinates.square().sum(1)).clamp(min=1e-4).sqrt()
        return torch.column_stack([coordinates, left_out])


class Format1TableScore(PlainModule):
    """The built-in classifier: linear in the components, plus an optional quadratic term."""

    form: Tensor

    def __init__(self, n_components: int, n_quadratic: int) -> None:
        super().__init__(n_components=n_components, n_quadratic=n_quadratic)
        _buffers(self, form=(n_quadratic + 1, n_quadratic + 1))
        self.layer = nn.Linear(n_components + bool(n_quadratic), 1)

    def forward(self, components: Tensor) -> Tensor:
        """Return scores of shape (n, 1)."""
        if n_quadratic := self.config["n_quadratic"]:
            axes = nn.functional.pad(components[:, :n_quadratic], (0, 1), value=1.0)
            components = torch.column_stack([components, (axes @ self.form * axes).sum(1).asinh()])
        return self.layer(components)


@dataclass
class Format1Features(Part):
    """Stands in for a classifier's `Features`."""

    projection: Format1Projection

    def of_cells(self, cells: Rows) -> np.ndarray:
        """Return the components of some rows."""
        return apply_module(self.projection, cells)

    coordinates = of_cells


@dataclass
class Format1Input(Part):
    """Stands in for a ratio's `NetworkInput`."""

    projection: Format1Projection
    kind: str

    def __call__(self, cells: Rows) -> Rows:
        """Return the networks' input."""
        if self.kind == "table":
            return apply_module(self.projection, cells)
        return as_images(cells) if self.kind == "image" else cells


class Format1Closeness(PlainModule):
    """Negative log of the mean distance to each group's nearest anchor: core, then known."""

    weight: Tensor
    anchors: Tensor
    floor: Tensor

    def __init__(self, n_features: int, core_shape: list[int], known_shape: list[int]) -> None:
        super().__init__(n_features=n_features, core_shape=core_shape, known_shape=known_shape)
        self.shapes = [core_shape, known_shape][: 2 if known_shape[0] else 1]
        anchors = (sum(map(math.prod, self.shapes)), n_features)
        _buffers(self, weight=n_features, anchors=anchors, floor=len(self.shapes))

    def forward(self, scaled: Tensor) -> Tensor:
        """Return the closeness of each row."""
        distances = torch.cdist(scaled * self.weight, self.anchors).clamp(min=1e-4)
        parts = zip(distances.split(list(map(math.prod, self.shapes)), 1), self.shapes, strict=True)
        means = [part.unflatten(1, shape).amin(2).mean(1) for part, shape in parts]
        return -(torch.column_stack(means) + self.floor).log()


class Format1Blend(PlainModule):
    """A weighted sum of the core's, the known rows' and the ratio's terms, or of the first."""

    shares: Tensor
    center: Tensor
    spread: Tensor
    ceiling: Tensor
    edge: Tensor
    floor: Tensor
    fence: Tensor

    def __init__(self, n_terms: int, is_wary: bool) -> None:
        super().__init__(n_terms=n_terms, is_wary=is_wary)
        _buffers(self, shares=n_terms, center=n_terms, spread=n_terms)
        _buffers(self, ceiling=(), edge=(), floor=(), fence=())

    def forward(self, terms: Tensor) -> Tensor:
        """Return the scores."""
        scaled = (terms - self.center) / self.spread
        scaled[:, 2:] = self.ceiling - softplus(self.ceiling - scaled[:, 2:], beta=2)
        beyond = (self.edge - terms[:, :2][:, -1]).relu()
        scores = scaled @ self.shares - beyond * (1.5 + beyond)
        if not self.config["is_wary"]:
            return scores
        is_low = torch.tanh(5 * (self.floor - scores).relu())
        is_far = torch.tanh(5 * (self.fence - scaled[:, :2].amax(1)).relu())
        depth = is_low.maximum(is_far) * (0.1 + softplus(1 - scaled[:, 0]))
        return scores.maximum(self.floor).lerp(self.floor, is_far) - depth


@dataclass
class Format1Score(Part):
    """Stands in for the detector's `Score`."""

    inputs: Format1Input
    closeness: Format1Closeness
    blend: Format1Blend | None
    net: Net | None
    # The divergence and its bound, for the pure ratio.
    criterion: list[Any]
    baselines: Rows
    evidence: Evidence

    def __call__(self, records: Records) -> np.ndarray:
        """Return the scores of a batch."""
        return self._of_cells(records.cells)

    def _of_cells(self, cells: Rows) -> np.ndarray:
        terms = [] if self.net is None else [mean_output(self.net, self.inputs(cells))]
        if self.blend is None:
            criterion = NonNegativeBregmanLoss(*self.criterion)
            return criterion.log_ratio(torch.tensor(terms[0])).numpy()
        closeness = self.closeness(self._scaled(cells)).cpu().numpy()
        return apply_module(self.blend, np.column_stack([closeness, *terms]))

    def explain(self, records: Records) -> np.ndarray:
        """Return Shapley values against the nearest baseline, sampled as that release did."""
        cells = records.cells
        nearest = torch.cdist(self._scaled(cells), self._scaled(self.baselines)).argmin(1)
        rows, baselines = flatten(cells), flatten(self.baselines[nearest.cpu().numpy()])
        size = np.abs(rows - baselines) / self.inputs.projection.scale.cpu().numpy()
        n_steps, total, rng = min(rows.shape[1], 64), 0.0 * rows, np.random.default_rng(0)
        for order in (rng.permutation(rows.shape[1]) % n_steps for _ in range(4)):
            for step_of in (order, n_steps - 1 - order):
                is_changed = step_of < np.arange(n_steps + 1)[:, None]
                path = np.where(is_changed, rows[:, None], baselines[:, None])
                scores = in_batches(self._of_cells, path.reshape(-1, *cells.shape[1:]))
                step_size = size @ np.diff(is_changed, axis=0).T
                gains = np.diff(scores.reshape(len(rows), -1)) / np.where(step_size, step_size, 1)
                total += gains[:, step_of] * size
        return total / 8

    def _scaled(self, cells: Rows) -> Tensor:
        return self.inputs.projection(as_input(self.inputs.projection, cells))


def _network_input(state: State) -> Format1Input:
    is_table = state["net_"] is None or type(state["net_"].module_).__name__ == "FoldMLPs"
    is_built_in = state.pop("_is_built_in")
    kind = "table" if is_table else "image" if is_built_in else "module"
    return Format1Input(state.pop("_projection"), kind)


def _ratio(state: State) -> None:
    state["_input"] = _network_input(state)


def _detector(state: State) -> None:
    shares, held = state["blend_"], state["_reservoir"]
    state["_score"] = Format1Score(
        _network_input(state),
        state.pop("_closeness"),
        state.pop("_blend"),
        state.pop("net_"),
        [state.pop("_divergence", None), state["upper_bound_"]],
        state.pop("_baselines"),
        _without_figures(shares),
    )
    state["_held_out"] = HeldOutScores(np.empty(0, np.uint64), np.empty(0))
    if sparse.issparse(held["X"]) and held["X"].shape[1] <= MAX_DENSE_COLUMNS:
        held["X"] = held["X"].toarray()


def _text(state: State) -> None:
    share = 0.5 if state["post_tuned_"] else 0.2
    share = 1.0 if state["parameters"]["strategy"] == "published" else share
    state["_evidence"] = _without_figures({"contexts": share, "embedding": 1 - share})
    state["_vocabulary"] = state["_fitted_texts"] = None
    del state["_table"]


def _without_figures(weights: dict[str, float]) -> Evidence:
    return Evidence(list(weights), np.full(len(weights), np.nan), np.array([*weights.values()]))


def _classifier(state: State) -> None:
    chosen = "risk" if state.get("action_", "risk") == "risk" else "model"
    state["_evidence"] = _without_figures({chosen: 1.0})
    state["_saw_labels"] = False


def _unsupervised(state: State) -> None:
    projection = state.pop("_projection")
    state["_features"] = None if projection is None else Format1Features(projection)


def _post_tuned(state: State) -> None:
    name, own_layer = state.pop("last_layer_"), state.pop("_score_layer")
    layer, (weight, bias) = None if name is None else LastLayer(name), state.pop("_base_layer")
    tuned = TunedModel(state.pop("estimator_"), state["classes_"], layer, state.pop("tokenizer_"))
    state["_tuned"], state["_base_head"] = tuned, None
    if own_layer is None:
        state["_base_head"] = Head.of_layer(weight[:, None], np.array([bias]))
    elif state["action_"] != "keep":
        offsets = Head(np.empty((0, 2)), np.array([0, own_layer[1]]))
        tuned.correction = Correction(float(own_layer[0][0]), offsets)


_MIGRATIONS = {
    "DensityRatioEstimator": _ratio,
    "D3REOutlierDetector": _detector,
    "CVDDOutlierDetector": _text,
    "RiskClassifier": _classifier,
    "UnsupervisedRiskClassifier": _unsupervised,
    "PostTunedClassifier": _post_tuned,
}
