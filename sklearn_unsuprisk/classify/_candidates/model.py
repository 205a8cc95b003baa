"""The base model, with only its temperature and offsets set."""

from sklearn_unsuprisk.classify._candidates.base import Candidate

CANDIDATE = Candidate("model", lambda problem: problem.start, lambda problem: 1.0)
