"""A pretrained vision model that gives one vector per image."""

import json
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._extras import import_extra
from sklearn_unsuprisk._saved.parts import PlainModule

if TYPE_CHECKING:
    from PIL.Image import Image


class ImageBackbone(PlainModule):
    """A Hugging Face model and its input scale. It is saved whole, so loading needs no download."""

    def __init__(
        self, model: str, has_pooler: bool, size: list[int], black: list[float], white: list[float]
    ) -> None:
        super().__init__(model=model, has_pooler=has_pooler, size=size, black=black, white=white)
        transformers = import_extra("transformers", "image")
        config = transformers.AutoConfig.for_model(**json.loads(model))
        self.model = transformers.AutoModel.from_config(config).float().eval()
        if not has_pooler:
            self.model.pooler = None
        self.size = size
        self.black, self.white = np.array([black, white], dtype=np.float32)

    @classmethod
    def load(cls, name: str, side: int | None) -> ImageBackbone:
        """Load a model by name or from a folder, for images of this `side` or of its own size."""
        transformers = import_extra("transformers", "image")
        pillow = import_extra("PIL.Image", "image")
        model, report = transformers.AutoModel.from_pretrained(name, output_loading_info=True)
        model = getattr(model, "vision_model", model)  # CLIP and its like also hold a text model
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        plain = [pillow.new("RGB", (256, 256), colour) for colour in ("black", "white")]
        black, white = processor(plain, return_tensors="pt")["pixel_values"]
        self = cls(
            model.config.to_json_string(use_diff=False),
            # A classifier's checkpoint lacks the pooling layer, which would then be random.
            has_pooler=not any(key.startswith("pooler.") for key in report["missing_keys"]),
            size=[side, side] if side else [black.shape[2], black.shape[1]],
            black=black[:, 0, 0].tolist(),
            white=white[:, 0, 0].tolist(),
        )
        weights = model.state_dict()
        self.model.load_state_dict({key: weights[key] for key in self.model.state_dict()})
        return self.eval()

    def pixels_of(self, image: Image) -> np.ndarray:
        """Return the model's input for the whole image, where its own processor would crop."""
        fractions = np.asarray(image.resize((self.size[0], self.size[1])), dtype=np.float32) / 255
        return (self.black + fractions * (self.white - self.black)).transpose(2, 0, 1)

    def forward(self, pixels: list[np.ndarray]) -> Tensor:
        """Return the pooled output or, with no pooling layer, the class token, at unit length."""
        output = self.model(pixel_values=torch.tensor(np.stack(pixels), device=self.model.device))
        pooled = output.pooler_output
        vectors = output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        # A vector's length says little about the image, and would blur distances.
        return torch.nn.functional.normalize(vectors.float())
