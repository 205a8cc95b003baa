"""Table III of the post-tuning paper: fine-tune an encoder on MRPC and CoLA, then post-tune it.

400 training sentences are held out. They give p0, the fine-tuning epoch, and the number of
published post-tuning steps. Tuning sees the other training sentences without their labels.
"""

import copy

import data
import numpy as np
import pandas as pd
import torch
from report import resumable, show
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

from sklearn_unsuprisk import PostTunedClassifier
from sklearn_unsuprisk._models.transformer import TransformerModel
from sklearn_unsuprisk._tokens import TokenizedTexts

METRICS = {
    "mrpc": {"accuracy": accuracy_score, "F1": f1_score},
    "cola": {"Matthews": matthews_corrcoef},
}
PAPER = {"accuracy": (78.4, 82.3), "F1": (85.7, 86.7), "Matthews": (47.1, 49.6)}


def fine_tune(train: pd.DataFrame, held_out: pd.DataFrame) -> TransformerModel:
    """Return the best epoch's model, as a view that gives its last layer and features."""
    torch.manual_seed(options.seed)
    model = AutoModelForSequenceClassification.from_pretrained(options.encoder).to(options.device)
    view = TransformerModel(
        model, "classifier", AutoTokenizer.from_pretrained(options.encoder), False
    )
    inputs = TokenizedTexts(train.filter(like="text"), view.tokenizer, model)
    labels = torch.tensor(train.label.to_numpy(), device=options.device)
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    n_steps = options.epochs * (len(train) // 32 + 1)
    schedule, epochs = get_linear_schedule_with_warmup(optimizer, n_steps // 10, n_steps), []
    for _ in range(options.epochs):
        model.train()
        for rows in torch.randperm(len(train)).split(32):
            optimizer.zero_grad()
            with torch.autocast(model.device.type, torch.bfloat16):
                model(**inputs(rows), labels=labels[rows]).loss.backward()
            optimizer.step()
            schedule.step()
        model.eval()
        accuracy = np.mean((view.scores(held_out.filter(like="text")) > 0) == held_out.label)
        epochs.append((accuracy, copy.deepcopy(model.state_dict())))
    model.load_state_dict(max(epochs, key=lambda epoch: epoch[0])[1])
    return view


def run(name: str) -> dict[str, float]:
    table = data.texts(options.data, name)
    train, test = (
        table[table.split == "train"].sample(frac=1, random_state=options.seed),
        table[table.split != "train"],
    )
    held_out, train = train[:400], train[400:]
    view = fine_tune(train, held_out)

    # The last layer alone, on features computed once, saves a forward pass per variant.
    X, X_held_out, X_test = (
        view.features(part.filter(like="text")) for part in (train, held_out, test)
    )
    head, (weight, bias) = LogisticRegression(), view.layer()
    head.coef_, head.intercept_, head.classes_ = weight[None], np.array([bias]), np.array([0, 1])
    settings = {
        "p0": np.mean(held_out.label == 0),
        "device": options.device,
        "random_state": options.seed,
    }
    published = [
        PostTunedClassifier(
            FrozenEstimator(head), strategy="published", max_epochs=n, batch_size=-1, **settings
        ).fit(X)
        for n in (1, 3, 10, 30, 100, 300)
    ]
    models = {
        "fine-tuned": head,
        "as published": max(published, key=lambda model: model.score(X_held_out, held_out.label)),
        "default": PostTunedClassifier(FrozenEstimator(head), **settings).fit(X),
    }
    return {
        f"{metric}, {label}": 100 * measure(test.label, model.predict(X_test))
        for metric, measure in METRICS[name].items()
        for label, model in models.items()
    }


parser = data.parser(__doc__)
parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--lr", type=float, default=2e-5)
options = parser.parse_args()
for name, metrics in METRICS.items():
    path = (
        options.results
        / f"{name}-{options.encoder.split('/')[-1]}-{options.epochs}-seed{options.seed}.json"
    )
    results = resumable(path, run, name)
    for metric in metrics:
        results[f"{metric}, paper's fine-tuned"], results[f"{metric}, paper's post-tuned"] = PAPER[
            metric
        ]
    show(name, pd.Series(results).sort_index())
