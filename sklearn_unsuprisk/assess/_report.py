"""What `assess_shift` found."""

from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import pandas as pd

# The printed report names at most so many columns and classes.
_SHOWN = 5
TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "roc_auc": "AUROC",
    "average_precision": "Average precision",
}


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
        How far each column has moved, from 0 to 1, those with findings and then the furthest
        first: the largest change in the share of rows below some value, or at some level. Dates
        count by their gaps alone, and identifiers not at all. It is empty for texts, images and
        wide sparse rows.

    findings : Series
        For each column with a plain fault: "empty", "mostly empty", "newly filled", "stuck",
        "new levels", "opposite sign" or "rescaled".

    shares : DataFrame
        A row for each class: its share now as "estimate", "low" and "high", and "before".

    metrics : DataFrame
        The same columns, with a row for each of "accuracy", "balanced_accuracy", "precision",
        "recall", "f1", "roc_auc" and "average_precision". "before" is the figure on the
        reference or, if the model was trained on that, that of a surrogate that wasn't.

    pos_label : label or None
        The class that the metrics are about. None means macro averages.

    basis : str
        What the ranges rest on. For "all labels" they are exact. For "reference" (at most the
        shares have changed) and "random labels" they are 95% intervals. For "picked labels",
        "training rows" and "guess" (drift, and no labels) they are approximate.

    labels_to_halve : int
        Roughly how many more random labels would halve the range of "f1".

    action : {"leave", "tune", "label"}
        What to do next.

    advice : str
        The same as a sentence.
    """

    p_value: float
    shares_explain: bool
    columns: pd.Series
    findings: pd.Series
    shares: pd.DataFrame
    metrics: pd.DataFrame
    pos_label: Any
    basis: str
    labels_to_halve: int
    action: str
    advice: str

    @property
    def accuracy(self) -> Estimate:
        """The model's accuracy now, as a named tuple of `estimate`, `low` and `high`."""
        return Estimate(*self.metrics.loc["accuracy", list(Estimate._fields)].tolist())

    @property
    def accuracy_before(self) -> float:
        """Its accuracy on the reference."""
        return float(self.metrics["before"]["accuracy"])

    def _lines(self) -> dict[str, str]:
        change = "yes, by more than new class shares"
        if self.shares_explain:
            change = "yes, as new class shares would" if self.p_value <= 0.05 else "no sign of it"
        size = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        lines = {"Data changed": f"{change} ({size})"}
        if len(self.columns) and (self.p_value <= 0.05 or not self.shares_explain):
            moved = self.columns.head(_SHOWN).items()
            if len(self.findings):
                faults = self.findings.head(_SHOWN).items()
                lines["Broken"] = ", ".join(f"{name} ({fault})" for name, fault in faults)
            lines["Moved most"] = ", ".join(f"{name} ({gap:.2f})" for name, gap in moved)
        changes = (self.shares["estimate"] - self.shares["before"]).abs()
        for label, row in self.shares[
            changes.rank(method="first", ascending=False) <= _SHOWN
        ].iterrows():
            lines[f"Share of {label}"] = _now_and_before(row)
        lines["Metrics of"] = (
            "all classes, averaged" if self.pos_label is None else f"{self.pos_label}"
        )
        lines |= {TITLES[name]: _now_and_before(row) for name, row in self.metrics.iterrows()}
        lines["Ranges"] = {
            "reference": "95%, if the labels still follow the columns as they did",
            "training rows": "wide, since the model may have been trained on the reference",
            "all labels": "none, since every row is labeled",
            "guess": "rough, since the rows have drifted and none is labeled",
            "random labels": "95%, from labels that look like a random sample",
            "picked labels": "approximate, and blind to changes among rows unlike the labeled ones",
        }[self.basis]
        if self.labels_to_halve:
            lines["To halve them"] = f"label about {self.labels_to_halve:,} more rows"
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


def _now_and_before(row: pd.Series) -> str:
    return f"{Estimate(row['estimate'], row['low'], row['high'])}, was {row['before']:.2f}"
