"""Table II of the post-tuning paper: sentence vectors without labels.

Each collection is cleared of duplicates and split 70/30. The encoder stands in for InferSent.
"""

import data
import pandas as pd
from report import show
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sklearn_unsuprisk import UnsupervisedRiskClassifier

PAPER = pd.DataFrame(
    {
        "cr": [86.3, 63.8, 66.8],
        "subj": [92.4, 62.5, 83.0],
        "mpqa": [90.2, 70.1, 70.9],
        "mr": [81.1, 53.9, 59.7],
    },
    index=["paper, all labels", "paper, 100 labels", "paper, no labels"],
)


def run(name: str) -> dict[str, float]:
    table = data.texts(options.data, name).drop_duplicates("text")
    # Lengthened, or the default penalty would cripple the logistic baselines.
    vectors = 5 * data.embeddings(options.encoder, table.text, options.device, max_tokens=128)
    X, X_test, y, y_test = train_test_split(
        vectors, table.label.to_numpy(), test_size=0.3, random_state=options.seed
    )
    results = {
        "majority class": max(y_test.mean(), 1 - y_test.mean()),
        "all labels": LogisticRegression(max_iter=1000).fit(X, y).score(X_test, y_test),
        "100 labels": LogisticRegression().fit(X[:100], y[:100]).score(X_test, y_test),
    }
    for label, strategy in (("as published", "published"), ("default", "auto")):
        model = UnsupervisedRiskClassifier(
            1 - y.mean(), strategy=strategy, device=options.device, random_state=options.seed
        )
        accuracy = model.fit(X).score(X_test, y_test)
        results[label] = max(accuracy, 1 - accuracy)
    return results


parser = data.parser(__doc__)
parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
options = parser.parse_args()
results = 100 * pd.DataFrame({name: run(name) for name in PAPER})
show("Accuracy; without labels, up to swapping the groups", pd.concat([PAPER, results]))
