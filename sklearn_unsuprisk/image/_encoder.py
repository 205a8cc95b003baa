"""The transformer from images to a pretrained model's vectors."""

from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from sklearn_unsuprisk._images import check_images, read_image
from sklearn_unsuprisk._sklearn import Interval
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._training.estimator import SavedEstimator, all_or_nothing, resolve_device
from sklearn_unsuprisk._training.net import autocast
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.image._backbone import ImageBackbone


class ImageEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SavedEstimator):
    """Turn image files, PIL images or arrays into a pretrained model's vectors.

    Put it in a Pipeline before any estimator for numeric rows. It needs the `image` extra.
    Each image is resized whole to the model's input, so nothing at its edges is cut off.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        The name or folder of a Hugging Face vision model, such as a DINOv2, ViT, ResNet
        or CLIP. A classifier's last layer is left out.

    image_size : int, default=None
        The side in pixels that images are resized to. None is the model's own, 224 by
        default. Time grows with its square. ViT and CLIP take only their own size.

    batch_size : int, default=32
        Images read and encoded at a time.

    mixed_precision : bool, default=False
        Whether the model runs in bfloat16.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    n_features_out_ : int
        The length of the vectors.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_unsuprisk import D3REOutlierDetector, ImageEncoder
    >>> detector = make_pipeline(ImageEncoder(), D3REOutlierDetector())
    >>> flags = detector.fit_predict(sorted(Path("photos").glob("*.jpg")))  # doctest: +SKIP
    """

    _schema = ("n_features_out_", "_backbone")

    _parameter_constraints = {
        "model": [str, Path],
        "image_size": [Interval(Integral, 1, None, closed="left"), None],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "mixed_precision": ["boolean"],
        "device": [str, torch.device],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        model: str | Path = "facebook/dinov2-small",
        *,
        image_size: int | None = None,
        batch_size: int = 32,
        mixed_precision: bool = False,
        device: str | torch.device = "cpu",
        verbose: int = 0,
    ) -> None:
        self.model = model
        self.image_size = image_size
        self.batch_size = batch_size
        self.mixed_precision = mixed_precision
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Rows, y: Any = None) -> Self:
        """Load the model, and try it on the first image. Nothing is learnt.

        Parameters
        ----------
        X : list of images
            As for `transform`.

        y : ignored
            Never used.

        Returns
        -------
        self : object
            The encoder.
        """
        images = check_images(X)
        with torch.random.fork_rng(devices=[]):  # building a model draws its first weights
            backbone = ImageBackbone.load(str(self.model), self.image_size)
        self._backbone = backbone.to(resolve_device(self.device))
        self.n_features_out_ = self._encode(images, slice(0, 1)).shape[1]
        return self

    @process_safe()
    def transform(self, X: Rows) -> np.ndarray:
        """Return each image's vector.

        Parameters
        ----------
        X : list, array, Series or one-column DataFrame of images
            Paths, files' bytes, PIL images or arrays, of any sizes. An array has shape
            (height, width), or 1, 3 or 4 channels first or last, in RGB order. It holds
            whole numbers up to 255, fractions up to 1, or uint16.

        Returns
        -------
        vectors : ndarray of shape (n_samples, n_features_out)
            Of unit length, in float32.
        """
        check_is_fitted(self)
        images = check_images(X)
        vectors = np.empty((len(images), self.n_features_out_), dtype=np.float32)
        with tqdm(total=len(images), unit="image", disable=not self.verbose) as bar:
            for batch in gen_batches(len(images), self.batch_size):
                vectors[batch] = self._encode(images, batch)
                bar.update(batch.stop - batch.start)
        return vectors

    @torch.no_grad()
    def _encode(self, images: list[Any], batch: slice) -> np.ndarray:
        pixels = [
            self._backbone.pixels_of(read_image(image, row))
            for row, image in enumerate(images[batch], batch.start)
        ]
        with autocast(self._backbone.model.device, self.mixed_precision):
            return self._backbone(pixels).cpu().numpy()

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
