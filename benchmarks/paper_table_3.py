"""Table III of the post-tuning paper: fine-tune an encoder on MRPC and CoLA, then post-tune it.

400 training sentences are held out. They give p0, the fine-tuning epoch, and the number of
published post-tuning steps. Tuning sees the other training sentences without their labels.
The fine-tuned encoder's outputs are kept in --results, so a second run takes seconds.
"""

import copy

import data
import numpy as np
import pandas as pd
import torch
from report import show
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BatchEncoding,
    get_linear_schedule_with_warmup,
)

from sklearn_unsuprisk import PostTunedClassifier

METRICS = {
    "mrpc": {"accuracy": accuracy_score, "F1": f1_score},
    "cola": {"Matthews": matthews_corrcoef},
}
PAPER = {"accuracy": (78.4, 82.3), "F1": (85.7, 86.7), "Matthews": (47.1, 49.6)}


def tokenized(table: pd.DataFrame) -> BatchEncoding:
    """Return the inputs for a batch of texts, or of pairs of texts."""
    columns = [list(texts) for _, texts in table.filter(like="text").items()]
    return tokenizer(*columns, padding=True, truncation=True, return_tensors="pt").to(
        options.device
    )


def batches(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Cut the table into batches of similar lengths, which need little padding."""
    lengths = table.filter(like="text").map(len).sum(axis=1)
    ordered = table.iloc[np.argsort(lengths.to_numpy(), kind="stable")]
    return [ordered[start : start + 32] for start in range(0, len(table), 32)]


@torch.no_grad()
def outputs(model: torch.nn.Module, table: pd.DataFrame) -> np.ndarray:
    """Return the model's logits for the table's texts."""
    parts = [
        pd.DataFrame(model(**tokenized(batch)).logits.cpu().numpy(), batch.index)
        for batch in batches(table)
    ]
    return pd.concat(parts).loc[table.index].to_numpy()


def fine_tune(train: pd.DataFrame, held_out: pd.DataFrame) -> torch.nn.Module:
    """Return the best epoch's model."""
    torch.manual_seed(options.seed)
    model = AutoModelForSequenceClassification.from_pretrained(options.encoder).to(options.device)
    parts = batches(train)
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    n_steps = options.epochs * len(parts)
    schedule, epochs = get_linear_schedule_with_warmup(optimizer, n_steps // 10, n_steps), []
    for _ in range(options.epochs):
        model.train()
        for batch in (parts[i] for i in torch.randperm(len(parts))):
            optimizer.zero_grad()
            labels = torch.tensor(batch.label.to_numpy(), device=options.device)
            model(**tokenized(batch), labels=labels).loss.backward()
            optimizer.step()
            schedule.step()
        model.eval()
        accuracy = np.mean(outputs(model, held_out).argmax(1) == held_out.label)
        epochs.append((accuracy, copy.deepcopy(model.state_dict())))
    model.load_state_dict(max(epochs, key=lambda epoch: epoch[0])[1])
    return model


def run(name: str) -> dict[str, float]:
    table = data.texts(options.data, name)
    train, test = (
        table[table.split == "train"].sample(frac=1, random_state=options.seed),
        table[table.split != "train"],
    )
    held_out, train = train[:400], train[400:]
    stem = f"{name}-{options.encoder.split('/')[-1]}-{options.epochs}-seed{options.seed}"
    path = options.results / f"{stem}.npz"
    if not path.exists():
        model = fine_tune(train, held_out)
        # The last layer alone, on features computed once, saves a forward pass per variant.
        layer = [torch.diff(p, dim=0).detach().cpu() for p in model.classifier.parameters()]
        model.classifier = torch.nn.Identity()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, *layer, *(outputs(model, part) for part in (train, held_out, test)))
    weight, bias, X, X_held_out, X_test = np.load(path).values()
    head = LogisticRegression()
    head.coef_, head.intercept_, head.classes_ = weight, bias, np.array([0, 1])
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
parser.add_argument("--tasks", nargs="+", default=list(METRICS), choices=METRICS)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--lr", type=float, default=2e-5)
options = parser.parse_args()
tokenizer = AutoTokenizer.from_pretrained(options.encoder)
for name in options.tasks:
    results = run(name)
    for metric in METRICS[name]:
        before, after = PAPER[metric]
        results |= {f"{metric}, paper's fine-tuned": before, f"{metric}, paper's post-tuned": after}
    show(name, pd.Series(results).sort_index())
