"""Read images as people hold them: files, their bytes, PIL images or arrays."""

import io
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_unsuprisk._extras import import_extra
from sklearn_unsuprisk._validation import Rows

if TYPE_CHECKING:
    from PIL.Image import Image

# Grey, colour, and colour with transparency.
_CHANNELS = (1, 3, 4)


def check_images(X: Rows) -> list[Any]:
    """Return one entry per image, without reading any."""
    if hasattr(X, "columns") or getattr(X, "shape", ())[1:] == (1,):
        column = np.asarray(X)
        if column.shape[1] != 1:
            raise ValueError(f"X must have one column, of images or paths; got {column.shape[1]}.")
        X = column[:, 0]
    is_one_array = getattr(X, "shape", ())[2:] in [(3,), (4,)]
    if isinstance(X, str | bytes) or not hasattr(X, "__len__") or is_one_array:
        raise ValueError(
            "X must be a list of images or paths. Put a single image, or a generator's, in a list."
        )
    if not (images := list(X)):
        raise ValueError("X holds no images.")
    return images


def read_image(source: Any, row: int | None = None) -> Image:
    """Return an upright RGB image. Errors name the file and any `row`."""
    pillow = import_extra("PIL.Image", "image")
    try:
        if isinstance(source, str | PathLike | bytes):
            with pillow.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
                return _as_rgb(image)
        return _as_rgb(source if isinstance(source, pillow.Image) else _from_array(source))
    # Pillow reports some broken files by a SyntaxError.
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        name = source if isinstance(source, str | PathLike) else "an image"
        place = "" if row is None else f" in row {row}"
        raise ValueError(f"Cannot read {name}{place}: {error}") from error


def _as_rgb(image: Image) -> Image:
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # deeper than 8 bits, which `convert` would clip
        image = _from_array(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _from_array(source: Any) -> Image:
    from PIL import Image

    pixels = np.asarray(source)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or not pixels.size:
        raise ValueError(
            "expected a path, a PIL image, or an array of shape (height, width) with 1, 3 or 4 "
            f"channels first or last, got {type(source).__name__} of shape {np.shape(source)}."
        )
    levels = _as_bytes(pixels)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        return (pixels >> 8).astype(np.uint8)
    if pixels.dtype.kind in "bf" and 0 <= low <= high <= 1:
        return (255.0 * pixels).round().astype(np.uint8)
    if 0 <= low <= high <= 255 and not np.any(pixels % 1):
        return pixels.astype(np.uint8)
    raise ValueError(
        f"its values run from {low:.3g} to {high:.3g}. Scale them to fractions from 0 to 1, "
        "or to whole numbers from 0 to 255."
    )
