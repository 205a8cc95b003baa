"""The scorers. To add one, write a subclass of `Scorer` in a file of its own and list it here."""

from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.cells import AllCellsScorer, WorstCellScorer
from sklearn_unsuprisk.detect._scorers.confirmed import ConfirmedScorer
from sklearn_unsuprisk.detect._scorers.distances import CoreScorer, LikenessScorer, NearScorer
from sklearn_unsuprisk.detect._scorers.ratio import RatioScorer
from sklearn_unsuprisk.detect._scorers.trees import TreeScorer

# The first that applies must be a distance, since it picks the rows that set the scales.
SCORERS: list[type[Scorer]] = [
    CoreScorer,
    NearScorer,
    AllCellsScorer,
    WorstCellScorer,
    TreeScorer,
    ConfirmedScorer,
    LikenessScorer,
    RatioScorer,
]
