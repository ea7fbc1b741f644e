"""Examples of what a model learned: the neighbors of an entity, and the typical pairs of a relation."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kgbf2.errors import ModelError, UsageError
from kgbf2.graph.schema import CO_OCCURRENCE, UNKNOWN_RELATION
from kgbf2.graph.vocabulary import FloatArray, IndexArray, drop_incomplete
from kgbf2.inference.predictor import Predictor
from kgbf2.models.metadata import get_latent_relation_names
from kgbf2.models.ranker import Ranker
from kgbf2.utils.progress import show_progress

_MAX_PAIRS = 20_000
"""A relation with more pairs is represented by a sample, drawn in proportion to the pairs' weights."""
_MAX_ROWS_PER_ENTITY = 2


def find_similar_entities(
    predictor: Predictor, term: str, top: int, *, syntagmatic: bool, include_text: bool
) -> pl.DataFrame:
    """Return `entity`, `label`, `similarity` and `rank` for the `top` neighbors of `term`.

    Neighbors have similar embeddings or, if `syntagmatic`, are likely to co-occur with `term`.
    """
    _validate_top(top)
    entity, vectors = predictor.get_entity_index(term), predictor.bundle.model.vectors()
    is_candidate = predictor.is_in_graph & vectors.any(1).cpu().numpy()
    if not is_candidate[entity]:
        raise ModelError(
            f"{predictor.bundle.card.name} has no embedding for {term!r}. Add a fact, and train again."
        )
    if syntagmatic:
        similarities = _compute_co_occurrence_similarities(predictor, entity)
    else:
        similarities = vectors @ vectors[entity] / (vectors.norm(dim=1) * vectors[entity].norm())
    if not (include_text or syntagmatic) and predictor.is_term[entity]:
        is_candidate &= predictor.is_term
    is_candidate[entity] = False
    rows = pl.DataFrame(
        {"entity": predictor.vocabulary.entity_ids, "similarity": similarities.double().cpu().numpy()}
    )
    rows = rows.filter(is_candidate).sort("similarity", descending=True, maintain_order=True).head(top)
    labels = predictor.entities.select(entity="id", label=pl.coalesce("label", "id"))
    return rows.join(labels, "entity", "left", maintain_order="left").select(
        "entity", "label", "similarity", rank=np.arange(1, len(rows) + 1)
    )


def find_typical_pairs(predictor: Predictor, relation: str | None, top: int) -> pl.DataFrame:
    """Return the `top` typical pairs of `relation`: by default of each latent relation, or else of all."""
    _validate_top(top)
    latent_names = get_latent_relation_names(predictor.bundle.card.settings.get("latent_relations", 0))
    if relation is None:
        names = latent_names or predictor.vocabulary.relations["id"].to_list()
    else:
        names = [predictor.lookup.resolve_relation(relation)]
    with show_progress("Scoring pairs"):
        if names[0] in latent_names:
            tables = _rank_latent_pairs(predictor, latent_names)
        else:
            tables = _rank_facts(predictor, names)
        rows = pl.concat(_select_diverse_pairs(predictor, table, top) for table in tables)
    return predictor.add_labels(rows.filter(pl.col("relation").is_in(names)))


def _validate_top(top: int) -> None:
    if top < 1:
        raise UsageError(f"--top must be 1 or more, got {top}.")


def _compute_co_occurrence_similarities(predictor: Predictor, entity: int) -> Tensor:
    """Return each entity's cosine with `entity` under the co-occurrence operator, over both directions."""
    card, model = predictor.bundle.card, predictor.bundle.model
    relation = predictor.vocabulary.relation_to_index.get(CO_OCCURRENCE)
    if relation is None:
        raise ModelError(f"{card.name} was trained on no text. Ingest a corpus, and train again.")
    anchor = torch.tensor([entity], device=model.device)
    directions = relation, predictor.vocabulary.invert_relation(relation)
    scores = torch.cat([model.scores(anchor, direction) for direction in directions])
    return scores.mean(0) / float(card.settings.get("beta", 1))


def _rank_facts(predictor: Predictor, names: list[str]) -> Iterator[pl.DataFrame]:
    """For each relation in `names`, yield its facts by descending score."""
    vocabulary, facts = predictor.vocabulary, predictor.graph.facts
    ranker, relation_count = Ranker(predictor.bundle.model), len(vocabulary.relations)
    all_triples = vocabulary.encode_triples(facts)
    is_complete = (all_triples >= 0).all(1)
    all_triples = vocabulary.canonicalize_triples(all_triples[is_complete])
    weights = facts["weight"].to_numpy()[is_complete]
    for name in names:
        relation = vocabulary.relation_to_index[name]
        has_relation = all_triples[:, 1] == relation % relation_count
        triples = _sample_by_weight(all_triples[has_relation], weights[has_relation])
        if relation >= relation_count:
            triples = vocabulary.invert_triples(triples)
        scores = ranker.score_triples(triples).cpu().numpy()
        fraction = has_relation.sum() / max(len(all_triples), 1)
        yield _build_pair_table(name, fraction, triples, scores, typicality=scores)


def _rank_latent_pairs(predictor: Predictor, names: list[str]) -> Iterator[pl.DataFrame]:
    """For each latent relation in `names`, yield the unlabeled pairs for which it has the highest score.

    They are sorted by score + log P(relation | pair), which is high only if the other relations fit badly.
    """
    vocabulary, facts = predictor.vocabulary, predictor.graph.facts
    relations = [vocabulary.relation_to_index[name] for name in names]
    if len(pairs := facts.filter(relation=UNKNOWN_RELATION)):
        relations += np.flatnonzero(~vocabulary.relations["text"].to_numpy()).tolist()
    else:
        pairs = facts.filter(relation=CO_OCCURRENCE)
        pairs = pl.concat([pairs, pairs.with_columns(head="tail", tail="head")])
    triples = vocabulary.encode_triples(pairs.with_columns(relation=pl.lit(names[0])))
    triples = drop_incomplete(_sample_by_weight(triples, pairs["weight"].to_numpy()))
    relations = list(dict.fromkeys(relations))
    variants = np.repeat(triples[None], len(relations), 0)  # [relation, pair, 3]
    variants[..., 1] = np.array(relations)[:, None]
    scores = (
        Ranker(predictor.bundle.model).score_triples(variants.reshape(-1, 3)).view(variants.shape[:2]).cpu()
    )
    typicality, assignments = (scores + scores.log_softmax(0)).numpy(), scores.argmax(0).numpy()
    for index, name in enumerate(names):
        is_assigned = assignments == index
        fraction = is_assigned.sum() / max(len(is_assigned), 1)
        yield _build_pair_table(
            name,
            fraction,
            triples[is_assigned],
            scores[index].numpy()[is_assigned],
            typicality[index, is_assigned],
        )


def _sample_by_weight(triples: IndexArray, weights: FloatArray) -> IndexArray:
    """Sample up to `_MAX_PAIRS` of `triples` without replacement, by the smallest exponential variates."""
    variates = np.random.default_rng(0).exponential(1 / weights)
    return triples[np.sort(np.argsort(variates)[:_MAX_PAIRS])]


def _build_pair_table(
    relation: str, fraction: float, triples: IndexArray, scores: FloatArray, typicality: FloatArray
) -> pl.DataFrame:
    """Return `head` and `tail` indices, `score`, `relation` and `share`, by descending `typicality`."""
    order = np.argsort(-typicality, kind="stable")
    rows = pl.DataFrame(
        {"head": triples[order, 0], "tail": triples[order, 2], "score": scores[order].astype(float)}
    )
    return rows.with_columns(relation=pl.lit(relation), share=float(fraction))


def _select_diverse_pairs(predictor: Predictor, table: pl.DataFrame, top: int) -> pl.DataFrame:
    """Decode the first `top` rows of `table`, skipping repeated entities while other rows remain."""
    entity_counts, diverse_rows = Counter[int](), list[int]()
    for index, pair in enumerate(table.select("head", "tail").iter_rows()):
        if len(diverse_rows) == top:
            break
        if all(entity_counts[entity] < _MAX_ROWS_PER_ENTITY for entity in pair):
            entity_counts.update(pair)
            diverse_rows.append(index)
    rows = table.with_row_index().sort(~pl.col("index").is_in(diverse_rows), "index").head(top).sort("index")
    head_ids, tail_ids = (predictor.vocabulary.entity_ids.gather(rows[column]) for column in ("head", "tail"))
    return rows.with_columns(head=head_ids, tail=tail_ids, rank=pl.int_range(1, pl.len() + 1)).select(
        "head", "relation", "tail", "score", "rank", "share"
    )
