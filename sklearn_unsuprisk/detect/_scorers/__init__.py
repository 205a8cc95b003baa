"""The scorers. To add one, write a subclass of `Scorer` in a file of its own and list it here."""

from sklearn_unsuprisk.detect._scorers.base import Scorer
from sklearn_unsuprisk.detect._scorers.cell import CellScorer
from sklearn_unsuprisk.detect._scorers.confirmed import ConfirmedScorer
from sklearn_unsuprisk.detect._scorers.context import ContextScorer
from sklearn_unsuprisk.detect._scorers.core import CoreScorer
from sklearn_unsuprisk.detect._scorers.likeness import LikenessScorer
from sklearn_unsuprisk.detect._scorers.near import NearScorer
from sklearn_unsuprisk.detect._scorers.pairs import PairScorer
from sklearn_unsuprisk.detect._scorers.rarity import RarityScorer
from sklearn_unsuprisk.detect._scorers.ratio import RatioScorer
from sklearn_unsuprisk.detect._scorers.relation import RelationScorer
from sklearn_unsuprisk.detect._scorers.trees import TreeScorer

# The first that applies must be a distance, since it picks the rows that set the scales.
SCORERS: list[type[Scorer]] = [
    CoreScorer,
    NearScorer,
    RarityScorer,
    ContextScorer,
    RelationScorer,
    CellScorer,
    PairScorer,
    TreeScorer,
    ConfirmedScorer,
    LikenessScorer,
    RatioScorer,
]
