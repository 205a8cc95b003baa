"""Switch candidates off, or on for every input, to see what each adds."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sklearn_unsuprisk.classify._candidates import CANDIDATES

NAMES = [candidate.name for candidate in CANDIDATES if candidate.name not in ("model", "groups")]


@contextmanager
def changed(without: Collection = (), always: Collection = ()) -> Iterator[None]:
    """Change the named candidates' priors for the block."""
    priors = [candidate.prior for candidate in CANDIDATES]
    for candidate in CANDIDATES:
        if candidate.name in [*without, *always]:
            weight = float(candidate.name in always)
            candidate.prior = lambda problem, weight=weight: weight
    try:
        yield
    finally:
        for candidate, prior in zip(CANDIDATES, priors, strict=True):
            candidate.prior = prior
