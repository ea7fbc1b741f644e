"""Evidence from the graph around a link: the hierarchy of each term, and similar facts."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

from kgbf2.curation.explanation.index import LinkIndex
from kgbf2.curation.explanation.records import LabeledFact, SimilarFact, TermContext

# Limits on the size of an explanation.
_MAX_ANCESTORS = 12
_MAX_RELATIVES = 6
_MAX_SIMILAR_FACTS = 5

# Limits on the search for similar facts.
_MAX_FACTS_PER_ENDPOINT = 100
_MAX_RELATED_HEADS = 20
_MAX_FACTS_PER_RELATED_HEAD = 3
_MAX_COMPARED_NEIGHBORS = 50
_MIN_SIMILARITY = 0.05
_IDF_SAMPLE_SIZE = 5000
_STEM_LENGTH = 6
_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}")
_SIMILARITY_REASONS = {
    (False, True): "the same tail, and a similar head",
    (True, False): "the same head, and a similar tail",
    (False, False): "a similar head and a similar tail",
}
"""Keyed by (has the same head, has the same tail)."""


def build_term_context(index: LinkIndex, entity: int) -> TermContext:
    """Return the text of `entity` with its parents, ancestors, children and siblings."""
    parents = index.get_targets(entity, index.parent_relations)
    children = index.get_targets(entity, index.child_relations)
    siblings = _find_siblings(index, entity)
    reachable = index.find_reachable(entity, index.parent_relations)
    ancestors = [other for other in reachable if other != entity and other not in parents][:_MAX_ANCESTORS]
    shown_children, shown_siblings = children[:_MAX_RELATIVES], siblings[:_MAX_RELATIVES]
    shown_entities = [entity, *parents, *ancestors, *shown_children, *shown_siblings]
    refs = {other: index.get_entity_ref(other) for other in shown_entities}
    relation_ids = index.vocabulary.relations["id"]
    links = [
        LabeledFact(refs[child], relation_ids[relation], refs[parent])
        for child in refs
        for relation in index.parent_relations
        for parent in index.get_targets(child, [relation])
        if parent in refs
    ]
    return TermContext(
        id=refs[entity].id,
        label=refs[entity].label,
        description=index.entities["description"][entity],
        synonyms=index.entities["synonyms"][entity].to_list(),
        parents=[refs[parent] for parent in parents],
        ancestors=[refs[ancestor] for ancestor in ancestors],
        children=[refs[child] for child in shown_children],
        child_count=len(children),
        siblings=[refs[sibling] for sibling in shown_siblings],
        sibling_count=len(siblings),
        links=links,
    )


def _find_siblings(index: LinkIndex, entity: int) -> list[int]:
    parents = index.get_targets(entity, index.parent_relations)
    children = (child for parent in parents for child in index.get_targets(parent, index.child_relations))
    return list(dict.fromkeys(child for child in children if child != entity))


def _extract_stems(label: str, description: str) -> dict[str, float]:
    """Map word prefixes, which approximate stems, to 2 if they are in `label` and to 1 otherwise."""
    return {
        word[:_STEM_LENGTH]: weight
        for text, weight in ((description, 1.0), (label, 2.0))
        for word in _WORD_PATTERN.findall(text.casefold())
    }


@lru_cache(1)
def _count_stems(texts: tuple[tuple[str, str], ...]) -> Counter[str]:
    """Return the number of `texts` that have each stem. A server asks again after each decision."""
    return Counter(stem for label, description in texts for stem in _extract_stems(label, description))


class SimilarFactFinder:
    """Finds facts that resemble a link, by the TF-IDF vectors and the neighbors of their entities."""

    def __init__(self, index: LinkIndex) -> None:
        self._index = index
        entity_count = len(index.entity_ids)
        sample = range(0, entity_count, entity_count // _IDF_SAMPLE_SIZE + 1)
        self._sample_size = len(sample)
        self._document_frequencies = _count_stems(tuple(self._get_texts(sample)))
        self._get_tfidf_vector = lru_cache(1 << 14)(self._compute_tfidf_vector)

    def find_similar_facts(self, head: int, relation: int, tail: int) -> list[SimilarFact]:
        """Return the facts with `relation` whose entities best resemble `head` and `tail`, best first."""
        index = self._index

        @cache
        def get_neighborhood(entity: int) -> set[int]:
            return {entity, *index.get_neighbors(entity, _MAX_COMPARED_NEIGHBORS).tolist()}

        def compute_similarity(first: int, second: int, ignored_neighbors: set[int]) -> float:
            """Return the noisy-OR of the two entities' text cosine and smoothed neighborhood Jaccard."""
            if first == second:
                return 1.0
            first_set = get_neighborhood(first) - ignored_neighbors
            second_set = get_neighborhood(second) - ignored_neighbors
            jaccard = len(first_set & second_set) / (len(first_set | second_set) + 1)
            return 1 - (1 - self._compute_text_similarity(first, second)) * (1 - jaccard)

        scored_pairs = []
        for other_head, other_tail in self._find_candidate_pairs(head, relation, tail):
            # The neighbors that come from the two compared links are no independent evidence.
            head_similarity = compute_similarity(head, other_head, {tail, other_tail})
            tail_similarity = compute_similarity(tail, other_tail, {head, other_head})
            scored_pairs.append((head_similarity * tail_similarity, other_head, other_tail))

        similar_facts = []
        for similarity, other_head, other_tail in heapq.nlargest(_MAX_SIMILAR_FACTS, scored_pairs):
            if similarity >= _MIN_SIMILARITY:
                facts = index.get_facts_between(other_head, other_tail)
                fact = next(fact for fact_relation, fact in facts if fact_relation == relation)
                reason = _SIMILARITY_REASONS[other_head == head, other_tail == tail]
                similar_facts.append(SimilarFact(fact.head, fact.relation, fact.tail, similarity, reason))
        return similar_facts

    def _find_candidate_pairs(self, head: int, relation: int, tail: int) -> set[tuple[int, int]]:
        """Return the (head, tail) pairs of `relation` that share an entity with the link or start near it."""
        index = self._index
        other_heads = index.get_targets(tail, [index.inverses[relation]])[:_MAX_FACTS_PER_ENDPOINT]
        other_tails = index.get_targets(head, [relation])[:_MAX_FACTS_PER_ENDPOINT]
        related_heads = index.get_neighbors(head, _MAX_RELATED_HEADS).tolist()
        related_heads += _find_siblings(index, head)[:_MAX_RELATED_HEADS]
        pairs = {(other, tail) for other in other_heads} | {(head, other) for other in other_tails}
        for related_head in related_heads:
            targets = index.get_targets(related_head, [relation])[:_MAX_FACTS_PER_RELATED_HEAD]
            pairs.update((related_head, target) for target in targets)
        # A fact that starts at `tail` or ends at `head` continues a path, and is not analogous to the link.
        return {pair for pair in pairs if pair != (head, tail) and pair[0] != tail and pair[1] != head}

    def _compute_text_similarity(self, first: int, second: int) -> float:
        first_vector, second_vector = self._get_tfidf_vector(first), self._get_tfidf_vector(second)
        common_stems = first_vector.keys() & second_vector.keys()
        return sum(first_vector[stem] * second_vector[stem] for stem in common_stems)

    def _get_texts(self, entities: Sequence[int]) -> list[tuple[str, str]]:
        """Return the label and the description of each of `entities`."""
        descriptions = self._index.entities["description"].gather(list(entities))
        return [
            (self._index.get_entity_ref(entity).label, description or "")
            for entity, description in zip(entities, descriptions, strict=True)
        ]

    def _compute_tfidf_vector(self, entity: int) -> dict[str, float]:
        vector = {
            stem: weight * math.log((self._sample_size + 2) / (self._document_frequencies[stem] + 1))
            for stem, weight in _extract_stems(*self._get_texts([entity])[0]).items()
        }
        norm = math.hypot(*vector.values())
        return {stem: weight / norm for stem, weight in vector.items()}
