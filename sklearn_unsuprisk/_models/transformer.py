"""Hugging Face classifiers of texts and of images as tunable models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import ridge_regression
from sklearn.utils import gen_batches
from torch import Tensor

from sklearn_unsuprisk._head import Head
from sklearn_unsuprisk._images import check_images, read_image
from sklearn_unsuprisk._models.torch_module import LastLayer, LayerCall, TorchModel
from sklearn_unsuprisk._tokens import TokenizedTexts
from sklearn_unsuprisk._training.batches import Source
from sklearn_unsuprisk._validation import Rows

# This bounds the memory of a forward pass.
_IMAGES_PER_BATCH = 32


def is_transformer(model: Any) -> bool:
    """Whether it is a transformers model or pipeline, without importing that library."""
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(model).__mro__}
    return bool(bases & {"transformers.PreTrainedModel", "transformers.Pipeline"})


class TransformerModel(TorchModel):
    """A sequence classifier that takes strings, or pairs of strings."""

    def __init__(
        self, model: Any, layer: LastLayer, preprocessor: Any, mixed_precision: bool
    ) -> None:
        super().__init__(model, layer, mixed_precision)
        self.preprocessor = preprocessor

    @property
    def _names(self) -> list[str]:
        return [name for _, name in sorted(self.model.config.id2label.items())]

    def classes(self, labels: Iterable[Any]) -> np.ndarray | None:
        if len(self._names) > 1 and set(labels) & set(self._names):
            return np.array(sorted(self._names))
        return super().classes(labels)

    def name_classes(self, classes: np.ndarray) -> None:
        # scikit-learn sorts names, and models needn't. ImageNet even has two "crane"s.
        if list(classes) == sorted(self._names):
            self.order = np.argsort(self._names, kind="stable").tolist()

    def _batches(self, X: Rows) -> Iterator[tuple[np.ndarray, Any]]:
        return TokenizedTexts(X, self.preprocessor, self.model).by_length()

    def _source(self, X: Rows) -> Source:
        return TokenizedTexts(X, self.preprocessor, self.model)


class DecoderModel(TransformerModel):
    """A text classifier, such as GPT-2 or Llama, that answers with its last token's logits."""

    # The largest set of features that it has computed lately.
    _seen = np.empty((0, 0))

    def run(self, inputs: Any, layers: dict[str, Any]) -> tuple[Any, list[LayerCall]]:
        own = {name: layer for name, layer in layers.items() if layer is self.model.score}
        output, calls = super().run(inputs, own)
        is_text = inputs["input_ids"] != self.model.config.pad_token_id
        last = is_text.cumsum(1).argmax(1)
        rows = torch.arange(len(last), device=last.device)
        return output, [LayerCall(name, x[rows, last], y[rows, last]) for name, x, y in calls]

    def inputs(self, X: Rows) -> Rows:
        features = super().inputs(X)
        self._seen = max(features, self._seen, key=len)
        return features

    def set_head(self, head: Head) -> None:
        """Put the offsets into the weights: transformers would drop a bias when it loads."""
        features, layer = self._seen.astype(float), self.model.score
        if layer.bias is not None:
            super().set_head(head)
            return
        # The direction along which the features stay nearest to 1 stands in for a constant.
        ridge = 1e-3 * np.mean(features**2)
        constant = ridge_regression(features, np.ones(len(features)), ridge)
        super().set_head(Head(head.weight + np.outer(constant, head.bias), 0 * head.bias))
        layer.bias = None


class ImageModel(TransformerModel):
    """An image classifier that takes paths, PIL images or arrays."""

    def _batches(self, X: Rows) -> Iterator[tuple[np.ndarray, Any]]:
        source = self._source(X)
        for batch in gen_batches(len(source.images), _IMAGES_PER_BATCH):
            rows = np.arange(batch.start, batch.stop)
            yield rows, source(rows)

    def _source(self, X: Rows) -> _ProcessedImages:
        return _ProcessedImages(check_images(X), self.preprocessor, self.model)


@dataclass
class _ProcessedImages:
    images: list[Any]
    processor: Any
    model: Any

    index_device = torch.device("cpu")

    def __call__(self, index: Tensor | np.ndarray) -> dict[str, Tensor]:
        images = [read_image(self.images[row]) for row in index.tolist()]
        pixels = self.processor(images, return_tensors="pt")["pixel_values"]
        return {"pixel_values": pixels.to(self.model.device, self.model.dtype)}
