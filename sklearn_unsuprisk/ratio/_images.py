"""The default treatment of image-shaped rows."""

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._training.rows import RowSource
from sklearn_unsuprisk._validation import Rows
from sklearn_unsuprisk.networks import LeNet

# Smaller images leave nothing after the network's pooling, and are read as vectors.
_MIN_SIDE = 8
# Training shifts images by at most so many pixels, so that the network can't learn them by heart.
_MAX_SHIFT = 2


def as_images(X: Rows) -> np.ndarray | None:
    """Return a view of shape (n, channels, height, width), or None for other rows."""
    if X.ndim == 3:
        X = X[:, None]
    elif X.ndim == 4 and X.shape[3] < X.shape[1]:
        X = np.moveaxis(X, 3, 1)
    return X if X.ndim == 4 and min(X.shape[2:]) >= _MIN_SIDE else None


def default_network(shape: tuple[int, ...]) -> LeNet:
    """Return a LeNet with enough stages to leave maps of about 4 x 4."""
    n_stages = int(np.clip(np.ceil(np.log2(max(shape[1:]) / 4)), 1, 6))
    channels = [min(16 * 2**stage, 128) for stage in range(n_stages)]
    return LeNet(shape, channels, kernel_size=3)


class ShiftedImages(RowSource):
    """Moves each batch by a few pixels, which stops a network from memorising it."""

    def __call__(self, index: Tensor) -> Tensor:
        images = super().__call__(index)
        height, width = images.shape[2:]
        reach = min(_MAX_SHIFT, min(height, width) // 16)
        top, left = torch.randint(2 * reach + 1, (2,)).tolist()
        padded = torch.nn.functional.pad(images, (reach,) * 4, mode="replicate")
        return padded[:, :, top : top + height, left : left + width]
