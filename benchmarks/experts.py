"""Switch experts off, or on for every input, to see what each adds."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sklearn_unsuprisk._posterior.experts import EXPERTS, SMOOTHERS


@contextmanager
def changed(without: Collection = (), always: Collection = ()) -> Iterator[None]:
    """Change which experts apply, for the block."""
    experts, smoothers = list(EXPERTS), list(SMOOTHERS)
    EXPERTS[:] = [
        replace(expert, applies=lambda problem: True) if expert.name in always else expert
        for expert in experts
        if expert.name not in without
    ]
    SMOOTHERS[:] = [smoother for smoother in smoothers if smoother.name not in without]
    try:
        yield
    finally:
        EXPERTS[:], SMOOTHERS[:] = experts, smoothers
