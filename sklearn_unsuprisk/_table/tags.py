"""Gaps that remember what stood there, like Stata's extended missing values.

Text that can't be read as a number is a NaN, which any code takes for a gap. The NaN's spare
bits hold a key of the text, so that the detector can tell "#REF!" from an empty cell.
"""

import numpy as np

# IEEE 754: the bits that make a float64 a NaN, and those that are free to hold a tag.
_QUIET_NAN, _SPARE_BITS = np.uint64(0x7FF8 << 48), np.uint64(2**51 - 1)


def tagged_gaps(keys: np.ndarray) -> np.ndarray:
    """Return a NaN for each key of a text."""
    return (keys.astype(np.uint64) & _SPARE_BITS | _QUIET_NAN).view(np.float64)


def tags_as_numbers(cells: np.ndarray) -> np.ndarray:
    """Return the cells with each tagged gap as a number of its own. Other gaps stay NaN."""
    is_gap = np.isnan(cells)
    if not is_gap.any():
        return cells
    tags, numbers = cells[is_gap].astype(float).view(np.uint64) & _SPARE_BITS, cells.astype(float)
    numbers[is_gap] = np.where(tags > 0, -0.5 - tags, np.nan)
    return numbers
