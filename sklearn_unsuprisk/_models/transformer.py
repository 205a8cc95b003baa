"""Hugging Face text classifiers as tunable models."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sklearn_unsuprisk._models.torch_module import LastLayer, TorchModel
from sklearn_unsuprisk._tokens import TokenizedTexts, import_transformers
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows


def is_transformer(model: Any) -> bool:
    """Whether it is a transformers model or pipeline, without importing that library."""
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(model).__mro__}
    return bool(bases & {"transformers.PreTrainedModel", "transformers.Pipeline"})


def tokenizer_of(model: Any) -> Any:
    """Return a pipeline's tokenizer, or load the one that was saved beside a model."""
    if getattr(model, "tokenizer", None) is not None:
        return model.tokenizer
    if not model.name_or_path:
        raise ValueError(
            "This model doesn't say where its tokenizer is. Pass both, as "
            "transformers.pipeline('text-classification', model=model, tokenizer=tokenizer)."
        )
    return import_transformers().AutoTokenizer.from_pretrained(model.name_or_path)


class TransformerModel(TorchModel):
    """A sequence classifier that takes strings, or pairs of strings."""

    def __init__(self, model: Any, layer: LastLayer, tokenizer: Any, mixed_precision: bool) -> None:
        super().__init__(model, layer, mixed_precision)
        self.tokenizer = tokenizer

    @property
    def _names(self) -> list[str]:
        return [name for _, name in sorted(self.model.config.id2label.items())]

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        if len(self._names) > 1 and set(labels) & set(self._names):
            return np.array(sorted(self._names))
        return super().classes(labels)

    def name_classes(self, classes: np.ndarray) -> None:
        # scikit-learn sorts names, and models needn't.
        if set(classes) == set(self._names):
            self.order = [self._names.index(name) for name in classes]

    def _batches(self, X: Rows) -> Iterator[tuple[np.ndarray, Any]]:
        return TokenizedTexts(X, self.tokenizer, self.model).by_length()

    def _source(self, X: Rows) -> Source:
        return TokenizedTexts(X, self.tokenizer, self.model)
