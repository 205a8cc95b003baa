"""Read models of format 1. Nothing imports this module; it is loaded when such a model is.

Format 1 saved an estimator's attributes as they were. The pieces that have since been
replaced live on here, only to score, under names that later formats can save again.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._models.head import Head
from sklearn_unsuprisk._models.torch_module import LastLayer
from sklearn_unsuprisk._saved.parts import Part, PlainModule
from sklearn_unsuprisk._saved.state import KIND, from_plain, to_plain
from sklearn_unsuprisk._table.reading import Table
from sklearn_unsuprisk._training.rows import apply_module
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.classify._tuned import Correction, TunedModel

State = dict[str, Any]

_REPLACED = {"Projection", "TableScore"}


def migrate(estimator: Any, saved: State) -> State:
    """Return a format-1 state in the current format."""
    if "RiskClassifier" in [base.__name__ for base in type(estimator).__mro__]:
        saved = _renamed(saved)
    parameters = {name: saved.pop(name) for name in estimator._get_param_names() if name in saved}
    state = from_plain(saved, None)
    if "net_" in state:  # it was fitted
        shape = state.pop("_row_shape", None)
        state["_table"] = None if shape is None else Table(shape)
        for base in type(estimator).__mro__:
            _MIGRATIONS.get(base.__name__, lambda state: None)(state)
    fitted = {name: state.pop(name) for name in estimator._schema if name in state}
    return {"parameters": parameters, "fitted": to_plain(fitted), "others": to_plain(state)}


def _renamed(value: Any) -> Any:
    if type(value) is list:
        return [_renamed(item) for item in value]
    if type(value) is not dict:
        return value
    if value.get(KIND) == "network" and value["name"] in _REPLACED:
        value = value | {"name": f"Format1{value['name']}"}
    return {key: _renamed(item) for key, item in value.items()}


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


def _classifier(state: State) -> None:
    chosen = "risk" if state.get("action_", "risk") == "risk" else "model"
    state["_evidence"] = Evidence([chosen], np.full(1, np.nan), np.ones(1))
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
    "RiskClassifier": _classifier,
    "UnsupervisedRiskClassifier": _unsupervised,
    "PostTunedClassifier": _post_tuned,
}
