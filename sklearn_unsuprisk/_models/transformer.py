"""Hugging Face text classifiers as tunable models."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sklearn_unsuprisk._models.torch_module import TorchModel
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

    def __init__(self, model: Any, layer_name: str, tokenizer: Any, mixed_precision: bool) -> None:
        super().__init__(model, layer_name, mixed_precision)
        self.tokenizer = tokenizer

    @property
    def _names(self) -> list[str]:
        return [name for _, name in sorted(self.model.config.id2label.items())]

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        if len(self._names) == 2 and set(labels) & set(self._names):
            return np.array(sorted(self._names))
        return super().classes(labels)

    def orient(self, classes: Iterable[Any]) -> None:
        """Score the second of `classes` high; scikit-learn sorts names, and models needn't."""
        self.sign = -1.0 if len(self._names) == 2 and list(classes) == self._names[::-1] else 1.0

    def _batches(self, X: Rows) -> Iterator[tuple[np.ndarray, Any]]:
        return TokenizedTexts(X, self.tokenizer, self.model).by_length()

    def _source(self, X: Rows) -> Source:
        return TokenizedTexts(X, self.tokenizer, self.model)
