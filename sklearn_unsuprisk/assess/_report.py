"""What `assess_shift` found."""

from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import pandas as pd

_SHOWN = 5


class Estimate(NamedTuple):
    """A figure, and the range in which the truth should lie."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True, repr=False, eq=False)
class ShiftReport:
    """What has happened to a model's data, as :func:`assess_shift` found it. Print it.

    Attributes
    ----------
    p_value : float
        The chance of telling old from new rows this well if nothing had changed.

    shares_explain : bool
        Whether the rows are what new class shares alone would give.

    columns : Series
        How far each column has moved, from 0 to 1, the furthest first: the largest change in
        the share of rows below some value, or at some level. Dates and identifiers are left
        out. It is empty for texts, images and wide sparse rows.

    shares : DataFrame
        A row for each class: its share now as "estimate", "low" and "high", and "before".

    accuracy : named tuple
        The model's accuracy now, as `estimate`, `low` and `high`.

    accuracy_before : float
        Its accuracy on the reference rows or, if it was trained on those, that of extra trees.

    basis : {"reference", "training rows", "guess", "random labels", "picked labels"}
        What the ranges rest on. For "reference" (at most the shares have changed) and
        "random labels" they are 95% intervals. Otherwise they are wide and approximate.

    action : {"leave", "tune", "label"}
        What to do next.

    advice : str
        The same as a sentence.
    """

    p_value: float
    shares_explain: bool
    columns: pd.Series
    shares: pd.DataFrame
    accuracy: Estimate
    accuracy_before: float
    basis: str
    action: str
    advice: str

    def _lines(self) -> dict[str, str]:
        change = "yes, by more than new class shares"
        if self.shares_explain:
            change = "yes, as new class shares would" if self.p_value <= 0.05 else "no sign of it"
        size = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        lines = {"Data changed": f"{change} ({size})"}
        if len(self.columns) and (self.p_value <= 0.05 or not self.shares_explain):
            moved = self.columns.head(_SHOWN).items()
            lines["Moved most"] = ", ".join(f"{name} ({gap:.2f})" for name, gap in moved)
        changes = (self.shares["estimate"] - self.shares["before"]).abs()
        for label, row in self.shares[
            changes.rank(method="first", ascending=False) <= _SHOWN
        ].iterrows():
            now = Estimate(row["estimate"], row["low"], row["high"])
            lines[f"Share of {label}"] = f"{now}, was {row['before']:.2f}"
        lines["Accuracy"] = f"{self.accuracy}, was {self.accuracy_before:.2f}"
        lines["Ranges"] = {
            "reference": "95%, if the labels still follow the columns as they did",
            "training rows": "wide for the accuracy, since the model may have been trained "
            "on the reference",
            "guess": "rough, since the rows have drifted and none is labeled",
            "random labels": "95%, from labels that look like a random sample",
            "picked labels": "rough, since the labeled rows don't look like a random sample",
        }[self.basis]
        return lines | {"Next": self.advice}

    def __repr__(self) -> str:
        lines = self._lines()
        width = max(map(len, lines)) + 2
        return "\n".join(f"{title + ':':<{width}}{text}" for title, text in lines.items())

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left"'
        rows = (
            f"<tr><th {cell}>{escape(title)}</th><td {cell}>{escape(text)}</td></tr>"
            for title, text in self._lines().items()
        )
        # Notebooks would typeset whatever stands between two dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
