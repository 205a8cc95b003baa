"""How often each of a table's numbers recurs, which tells codes and defaults from measurements."""

from dataclasses import dataclass

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._space import View

# With fewer distinct values, a cut can single out each of them anyway.
_MIN_VALUES = 10
# With a smaller share of repeated values, nearly every count is one.
_MIN_SHARE = 0.05


@dataclass
class Repeats(Part):
    """The training rows' count of each value, in the columns where values recur."""

    columns: list[int]
    values: list[np.ndarray]
    counts: list[np.ndarray]

    @classmethod
    def fit(cls, view: View) -> Repeats:
        """Count the values of some rows."""
        self = cls([], [], [])
        for column, numbers in enumerate(view.numbers):
            values, counts = np.unique(numbers.astype(np.float32), return_counts=True)
            if _MIN_VALUES <= len(values) <= (1 - _MIN_SHARE) * len(numbers):
                self.columns.append(column)
                self.values.append(values)
                self.counts.append(counts.astype(np.int32))
        return self

    def beside(self, view: View, is_counted: bool = False) -> np.ndarray:
        """Return the encoded columns, then how many other training rows share each value."""
        found = [view.by_column]
        for column, values, counts in zip(self.columns, self.values, self.counts, strict=True):
            numbers = view.numbers[column].astype(np.float32)
            at = values[:-1].searchsorted(numbers)
            found.append(counts[at] * (values[at] == numbers) - is_counted)
        return np.vstack(found) if self.columns else view.by_column
