"""Levels and identifiers whose text is out of form, or misspelt."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin_min

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk._table.encoding import level_codes
from sklearn_unsuprisk._table.records import Texts
from sklearn_unsuprisk.detect._cells.base import CellScorer
from sklearn_unsuprisk.detect._cells.counts import recurrence
from sklearn_unsuprisk.detect._cells.lexicon import Lexicon
from sklearn_unsuprisk.detect._sample import TrainingRows
from sklearn_unsuprisk.detect._space import View

# A text is misspelt beyond this surprise. Its correction isn't, and lies within this cosine
# distance in its letters.
_SOUND, _ALIKE = 2.0, 0.4
# A frequent text gets the same slip this often.
_SAME_SLIPS = 3


@dataclass
class TextColumn(Part):
    """A column's lexicon, and its texts that recur, with their keys and surprises."""

    lexicon: Lexicon
    keys: np.ndarray
    texts: list[str]
    surprises: np.ndarray

    @classmethod
    def fit(cls, cells: np.ndarray, texts: Texts) -> Self | None:
        """Return None if no cell stands for a text."""
        counts = pd.Series(cells).value_counts().sort_index()
        counts = counts[np.array([key in texts for key in counts.index.tolist()], dtype=bool)]
        if counts.empty:
            return None
        lexicon = Lexicon.fit([texts[key] for key in counts.index.tolist()], counts.tolist())
        keys = counts.index[counts > 1].to_numpy()
        own, n_rows = [texts[key] for key in keys.tolist()], counts[counts > 1].to_numpy()
        surprises = np.array([lexicon(text) for text in own]) - recurrence(n_rows / _SAME_SLIPS)
        return cls(lexicon, keys, own, surprises.clip(min=0))

    def __call__(self, cells: np.ndarray, texts: Texts) -> np.ndarray:
        """Return the surprises, which are 0 for gaps."""
        codes = level_codes(cells, self.keys)
        surprises, is_new = np.append(self.surprises, 0)[codes], codes == len(self.keys)
        if is_new.any():
            codes, keys = pd.factorize(cells[is_new], use_na_sentinel=False)
            new = [self.lexicon(texts[key]) if key in texts else 0 for key in keys.tolist()]
            surprises[is_new] = np.array(new)[codes]
        return surprises

    def nearest(self, texts: list[str]) -> np.ndarray:
        """Return the key of the sound text that is spelt most like each, or NaN."""
        sound = np.flatnonzero(self.surprises < _SOUND)
        if not any(self.texts[i] for i in sound):
            return np.full(len(texts), np.nan)
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 2), use_idf=False)
        candidates = vectorizer.fit_transform([self.texts[i] for i in sound])
        nearest, distances = pairwise_distances_argmin_min(
            vectorizer.transform(texts), candidates, metric="cosine"
        )
        return np.where(distances < _ALIKE, self.keys[sound[nearest]], np.nan)


@dataclass
class Spelling(CellScorer):
    """Judges the text of levels and identifiers."""

    columns: np.ndarray
    learnt: list[TextColumn]

    @classmethod
    def fit(cls, view: View, sample: TrainingRows, is_trusted: np.ndarray) -> Self | None:
        records = view.records[sample.is_representative]
        may_be_text = np.r_[sample.table.is_category, np.ones(records.n_identifiers, dtype=bool)]
        found = {
            column: learnt
            for column in np.flatnonzero(may_be_text)
            if (learnt := TextColumn.fit(records.cells[:, column], records.texts))
        }
        return cls(np.array([*found], dtype=int), [*found.values()])

    def __call__(self, view: View) -> np.ndarray:
        by_column = zip(self.learnt, view.records.cells.T[self.columns], strict=True)
        return np.array([learnt(cells, view.records.texts) for learnt, cells in by_column])

    def expected(self, view: View, position: int) -> np.ndarray:
        learnt, cells = self.learnt[position], view.records.cells[:, self.columns[position]]
        if self.columns[position] >= view.cells.shape[1]:
            return np.full(len(cells), np.nan)  # another row's identifier is no correction
        nearest = learnt.nearest([view.records.texts.get(key, "") for key in cells.tolist()])
        return np.where(learnt(cells, view.records.texts) > _SOUND, nearest, np.nan)
