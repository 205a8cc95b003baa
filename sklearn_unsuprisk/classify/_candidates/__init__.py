"""The ways of classifying a sample that are weighed against each other. One file each."""

from sklearn_unsuprisk.classify._candidates import (
    aligned,
    groups,
    mixture,
    model,
    neighbors,
    ranks,
    risk,
    spreading,
    trees,
)

CANDIDATES = [
    module.CANDIDATE
    for module in (
        model,
        aligned,
        trees,
        groups,
        risk,
        ranks,
        spreading,
        neighbors,
        mixture,
    )
]
