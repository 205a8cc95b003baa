"""Warnings that point at the user's own line, however deep they are raised."""

import contextlib
import os
import warnings

# Context managers wrap the public methods.
_SKIPPED = (os.path.dirname(__file__) + os.sep, contextlib.__file__.removesuffix(".py"))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=_SKIPPED)
