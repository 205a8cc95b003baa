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
from sklearn_unsuprisk._tokens import TokenizedTexts

METRICS = {
    "mrpc": {"accuracy": accuracy_score, "F1": f1_score},
    "cola": {"Matthews": matthews_corrcoef},
}
PAPER = {"accuracy": (78.4, 82.3), "F1": (85.7, 86.7), "Matthews": (47.1, 49.6)}


@torch.no_grad()
def outputs(model: torch.nn.Module, table: pd.DataFrame) -> np.ndarray:
    """Return the model's logits for the table's texts."""
    batches = list(TokenizedTexts(table.filter(like="text"), tokenizer, model).by_length())
    logits = torch.cat([model(**inputs).logits for _, inputs in batches]).cpu().numpy()
    return logits[np.argsort(np.concatenate([rows for rows, _ in batches]))]


def fine_tune(train: pd.DataFrame, held_out: pd.DataFrame) -> torch.nn.Module:
    """Return the best epoch's model."""
    torch.manual_seed(options.seed)
    model = AutoModelForSequenceClassification.from_pretrained(options.encoder).to(options.device)
    inputs = TokenizedTexts(train.filter(like="text"), tokenizer, model)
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
    model = fine_tune(train, held_out)

    # The last layer alone, on features computed once, saves a forward pass per variant.
    weight, bias = (torch.diff(p, dim=0).detach().cpu() for p in model.classifier.parameters())
    model.classifier = torch.nn.Identity()
    X, X_held_out, X_test = (outputs(model, part) for part in (train, held_out, test))
    head = LogisticRegression()
    head.coef_, head.intercept_, head.classes_ = weight.numpy(), bias.numpy(), np.array([0, 1])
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
tokenizer = AutoTokenizer.from_pretrained(options.encoder)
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
