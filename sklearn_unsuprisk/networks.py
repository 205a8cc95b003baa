"""Networks for any estimator's `module` argument."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from sklearn_unsuprisk._saved.parts import PlainModule

__all__ = ["MLP", "LeNet", "WideResNet"]


class MLP(PlainModule):
    """Multilayer perceptron with ReLU units.

    Parameters
    ----------
    n_features : int
        Number of values in a row.

    hidden : sequence of int, default=(64,)
        Width of each hidden layer.

    n_outputs : int, default=1
        Number of scores: one for each class, if there are more than two.

    Attributes
    ----------
    layers : torch.nn.Sequential
        The whole network in plain torch, for rows of shape (n_features,).

    Examples
    --------
    >>> import torch
    >>> from sklearn_unsuprisk.networks import MLP
    >>> MLP(30)(torch.zeros(4, 30)).shape
    torch.Size([4, 1])
    """

    accepts_sparse = True

    def __init__(self, n_features: int, hidden: Sequence[int] = (64,), n_outputs: int = 1) -> None:
        super().__init__(n_features=n_features, hidden=list(hidden), n_outputs=n_outputs)
        widths = [n_features, *hidden]
        self.layers = nn.Sequential()
        for n_in, n_out in pairwise(widths):
            self.layers.extend([nn.Linear(n_in, n_out), nn.ReLU()])
        self.layers.append(nn.Linear(widths[-1], n_outputs))

    def forward(self, rows: Tensor) -> Tensor:
        """Return scores of shape (n, n_outputs)."""
        return self.layers(rows.flatten(1))


class LeNet(PlainModule):
    """The D3RE poster's convolutional network.

    Each stage is a convolution, batch normalisation, leaky ReLU and 2 x 2 pooling.
    A dense layer follows the last stage.

    Parameters
    ----------
    shape : sequence of int, default=(1, 28, 28)
        Channels, height and width of an image.

    channels : sequence of int, default=(16, 32)
        Channels of each stage. The default is the poster's for Fashion-MNIST.

    hidden : int, default=128
        Width of the dense layer.

    kernel_size : int, default=5
        Side of the convolutions, an odd number.

    Examples
    --------
    >>> import torch
    >>> from sklearn_unsuprisk.networks import LeNet
    >>> LeNet((3, 32, 32), channels=(32, 64, 128))(torch.zeros(4, 3, 32, 32)).shape
    torch.Size([4, 1])
    """

    def __init__(
        self,
        shape: Sequence[int] = (1, 28, 28),
        channels: Sequence[int] = (16, 32),
        hidden: int = 128,
        kernel_size: int = 5,
    ) -> None:
        super().__init__(
            shape=list(shape),
            channels=list(channels),
            hidden=hidden,
            kernel_size=kernel_size,
        )
        _, height, width = shape
        self.layers = nn.Sequential()
        for n_in, n_out in pairwise([shape[0], *channels]):
            self.layers.extend(
                [
                    nn.Conv2d(n_in, n_out, kernel_size, padding=kernel_size // 2, bias=False),
                    nn.BatchNorm2d(n_out),
                    # Pooling commutes with the activation and quarters its work.
                    nn.MaxPool2d(2, ceil_mode=True),
                    nn.LeakyReLU(),
                ]
            )
            height, width = (height + 1) // 2, (width + 1) // 2
        self.layers.extend(
            [
                nn.Flatten(),
                nn.Linear(channels[-1] * height * width, hidden),
                nn.LeakyReLU(),
                nn.Linear(hidden, 1),
            ]
        )
        _use_channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        """Return scores of shape (n, 1)."""
        return self.layers(images)


class WideResNet(PlainModule):
    """Wide residual network (Zagoruyko and Komodakis, 2016), for any image size.

    Parameters
    ----------
    in_channels : int, default=3
        Channels of an image.

    depth : int, default=16
        Number of layers: 10, 16, 22, 28 and so on.

    width : int, default=4
        Widening factor.

    Examples
    --------
    >>> import torch
    >>> from sklearn_unsuprisk.networks import WideResNet
    >>> WideResNet(in_channels=1, depth=10, width=1)(torch.zeros(4, 1, 28, 28)).shape
    torch.Size([4, 1])
    """

    def __init__(self, in_channels: int = 3, depth: int = 16, width: int = 4) -> None:
        super().__init__(in_channels=in_channels, depth=depth, width=width)
        if depth < 10 or (depth - 4) % 6:
            raise ValueError(f"depth must be 10, 16, 22, 28, ...; got {depth}.")
        widths = [16, 16 * width, 32 * width, 64 * width]
        self.layers = nn.Sequential(nn.Conv2d(in_channels, 16, 3, padding=1, bias=False))
        for stride, (n_in, n_out) in zip((1, 2, 2), pairwise(widths), strict=True):
            self.layers.append(_ResidualBlock(n_in, n_out, stride))
            for _ in range((depth - 4) // 6 - 1):
                self.layers.append(_ResidualBlock(n_out, n_out, 1))
        self.layers.extend(
            [
                nn.BatchNorm2d(widths[-1]),
                nn.ReLU(),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Linear(widths[-1], 1),
            ]
        )
        _use_channels_last(self)

    def forward(self, images: Tensor) -> Tensor:
        """Return scores of shape (n, 1)."""
        return self.layers(images)


class _ResidualBlock(nn.Module):
    def __init__(self, n_in: int, n_out: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(n_in), nn.ReLU())
        self.residual = nn.Sequential(
            nn.Conv2d(n_in, n_out, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(n_out),
            nn.ReLU(),
            nn.Conv2d(n_out, n_out, 3, padding=1, bias=False),
        )
        keeps_shape = n_in == n_out and stride == 1
        self.shortcut = None if keeps_shape else nn.Conv2d(n_in, n_out, 1, stride, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.activation(maps)
        skipped = maps if self.shortcut is None else self.shortcut(activated)
        return skipped + self.residual(activated)


def _use_channels_last(network: nn.Module) -> None:
    # The faster layout on CPUs and tensor cores; inputs follow the weights.
    network.to(memory_format=torch.channels_last)
