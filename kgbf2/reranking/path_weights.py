"""What individual paths between two entities add to a reranker's score of their link."""

from collections.abc import Sequence

import numpy as np
import torch

from kgbf2.graph.vocabulary import FloatArray, IndexArray
from kgbf2.reranking.features.collaborative import CollaborativeFeatures
from kgbf2.reranking.features.paths import PathFeatures
from kgbf2.reranking.features.typed_paths import TypedPathFeatures
from kgbf2.reranking.reranker import Reranker


def compute_path_weights(
    reranker: Reranker, feature_names: Sequence[str] | None, triple: IndexArray, paths: Sequence[IndexArray]
) -> FloatArray:
    """Return the logits [path] that each of `paths` adds to the score of `triple` [3].

    A path is directed triples [link, 3] from the head to the tail. All connections together contribute the
    amount by which the score falls if their features have the values of an unconnected pair. A path gets its
    mean fraction of the features that sum over paths. `feature_names` are those of an edit reranker.
    """
    generator, (head, relation, tail) = reranker.candidate_generator, triple.tolist()
    features, feature_set = generator.compute_triple_features(triple[None]), generator.feature_set
    if feature_names is None:
        names = [f"{group}.{name}" for group, names in feature_set.feature_names.items() for name in names]
        feature_names = [""] * (features.shape[1] - len(names)) + names

    columns, ablated, fractions = (
        {name: column for column, name in enumerate(feature_names)},
        features.clone(),
        [],
    )
    for group, provider in feature_set.providers.items():
        if isinstance(provider, PathFeatures | TypedPathFeatures) and provider.feature_names:
            fractions.append(provider.compute_path_fractions(head, relation, tail, paths))
        if isinstance(provider, PathFeatures | TypedPathFeatures | CollaborativeFeatures):
            for name, value in provider.unconnected_values.items():
                names = [f"{group}.{name}", f"{group}.margin_of_{name}", f"list.margin_of_{group}.{name}"]
                if names[0] in columns:
                    change = value - features[0, columns[names[0]]]
                    ablated[0, [columns[other] for other in names if other in columns]] += change
    logits = reranker.network(torch.cat([features, ablated])[None], reranker.to_tensor(triple[1:2]))[0]
    return np.asarray(float(logits[0] - logits[1]) * np.mean(fractions, 0))
