"""Take a private copy of a model that comes trained."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from sklearn_unsuprisk._models.dispatch import locate_layer, private_copy, unwrap
from sklearn_unsuprisk._models.preprocessors import preprocessor_of
from sklearn_unsuprisk._models.scikit import last_step
from sklearn_unsuprisk._models.transformer import is_transformer
from sklearn_unsuprisk._models.tuned import TunedModel
from sklearn_unsuprisk._training.rows import placement
from sklearn_unsuprisk._validation import (
    Rows,
    labels_in,
    read_reference,
)


def copy_trained(
    estimator: Any,
    X: Rows,
    labels: np.ndarray,
    device: torch.device | None = None,
    last_layer: str | None = None,
) -> TunedModel:
    """Return a private copy of a trained model. `labels` name its classes if it doesn't.

    With no `device`, a module stays where it is.
    """
    earlier = tuned_model_of(estimator)
    inner = last_step(unwrap(estimator) if earlier is None else earlier.model)
    device = device or (
        placement(inner)[1] if isinstance(inner, nn.Module) else torch.device("cpu")
    )
    if earlier is not None:
        # A new correction then takes the place of the old one, rather than wrapping it.
        return replace(earlier, model=private_copy(earlier.model, device))
    model = private_copy(estimator, device)
    tokenizer = preprocessor_of(estimator, model) if is_transformer(model) else None
    model, layer = locate_layer(model, X, last_layer, tokenizer)
    copied = TunedModel(model, np.empty(0), layer, tokenizer)
    tunable = copied.view()
    classes = tunable.classes(labels)
    if classes is None:
        classes, n_logits = np.unique(labels), len(tunable.head().bias)
        if len(classes) != n_logits:
            raise ValueError(
                f"The model has {n_logits} classes, but the labels are {classes.tolist()[:20]}. "
                "Number them from 0 in the order of its logits, and name any value that marks "
                "unlabeled rows with `unlabeled_label`."
            )
    copied.classes = np.asarray(classes)
    return copied


def tuned_model_of(estimator: Any) -> TunedModel | None:
    """Return what an earlier tuning made, if the estimator is the tuner or its `estimator_`."""
    held = (getattr(unwrap(estimator), name, None) for name in ("_tuned", "tuned"))
    return next((value for value in held if isinstance(value, TunedModel)), None)


def known_labels(X: Rows, y: Any, unlabeled_label: Any, reference: Any) -> np.ndarray:
    """Return the distinct labels in `y` and in any `reference`."""
    labels = set(labels_in(y, unlabeled_label, X))
    if reference is not None:
        labels |= set(read_reference(reference, None)[1])
    return np.array(list(labels))
