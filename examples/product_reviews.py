"""Adapt a film-review sentiment model to product reviews, with no labels.

Takes a tab-separated file with a `text` column, such as Hu and Liu's customer reviews, and
the share of negative reviews. A `label` column (1 is positive) is only used to report accuracy.
Needs the `text` extra, and downloads the model.
"""

import argparse

import numpy as np
import pandas as pd
from transformers import pipeline

from sklearn_unsuprisk import PostTunedClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("reviews")
parser.add_argument("--negative-share", type=float, required=True)
parser.add_argument("--save", help="a folder for the tuned model")
options = parser.parse_args()

reviews = pd.read_csv(options.reviews, sep="\t", keep_default_na=False).drop_duplicates("text")
tuning = reviews.sample(frac=0.5, random_state=0)
test = reviews.drop(tuning.index)

classify = pipeline(
    "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
)
tuned = PostTunedClassifier(classify, p0=options.negative_share, random_state=0).fit(tuning.text)
print(f"Action: {tuned.action_}; {tuned.changed_share_:.0%} of the predictions changed")

if "label" in test:
    before = np.mean((tuned.base_decision_function(test.text) > 0) == test.label)
    after = tuned.score(test.text, test.label)
    print(f"Accuracy on other reviews: {before:.3f} before, {after:.3f} after")
if options.save:
    tuned.estimator_.save_pretrained(options.save)
    tuned.tokenizer_.save_pretrained(options.save)
