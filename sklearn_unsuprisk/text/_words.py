"""The words behind each context."""

from collections.abc import Collection

import pandas as pd
import torch

from sklearn_unsuprisk.text._attention import CVDDNetwork
from sklearn_unsuprisk.text._documents import Documents

# The most that `top_words` can show of each context.
_KEPT_WORDS = 100


@torch.no_grad()
def context_words(
    network: CVDDNetwork, documents: Documents, stop_words: Collection[str]
) -> list[list[str]]:
    """Rank words by the attention that they get in each context's nearest documents."""
    distances = network(documents)
    # Relative to the other heads, or every context would list the commonest words.
    affinity = (-distances + distances.mean(0)) / distances.std(0, correction=0).clamp(min=1e-9)
    weights = network.attention(documents) * (4 * affinity).softmax(1)[documents.owners]
    totals = pd.DataFrame(weights.cpu().numpy()).groupby(documents.words).sum()
    totals = totals.loc[
        [
            word
            for word in totals.index
            if word.isalpha() and len(word) > 1 and word not in stop_words
        ]
    ]
    shares = totals / totals.sum()
    distinctive = shares * shares.div(shares.sum(axis=1), axis=0)
    return [list(distinctive[head].nlargest(_KEPT_WORDS).index) for head in distinctive]
