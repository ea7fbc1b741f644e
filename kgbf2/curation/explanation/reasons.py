"""The reasons for a link's score in words: groups of reranker features, and the facts behind them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from kgbf2.curation.explanation.index import LinkIndex
from kgbf2.curation.explanation.records import LabeledFact, Reason

_MAX_SUPPORTING, _MAX_OPPOSING, _MAX_FACTS = 4, 2, 3
_MIN_WEIGHT = 0.1
_MARGIN_PREFIX = "list.margin_of_"
_WORD_PATTERN = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class FeatureEvidence:
    """What one model's reranker computed for one link."""

    values: dict[str, float]
    contributions: dict[str, float]
    """Both are keyed by feature name. A contribution is in logits."""
    analogous_links: list[tuple[str, str]]
    """The head and tail ids of facts with the same relation that resemble the link, best first."""


class _Topic(NamedTuple):
    """A group of features that is reported as one reason."""

    pattern: str
    """Matches the start of the names of its features. A feature belongs to the first topic that matches."""
    template: str
    """May use `shared`, `head_only` and `tail_only` for words of the labels, and `value` and `flag`."""
    value_pattern: str = ""
    """Matches the features whose maximum is `value`. `flag` is whether that is positive."""
    facts: Literal["same_difference", "same_tail"] | None = None


_TOPICS = (
    _Topic(r"label\.negated", "One label negates a word of the other: {flag}", r"label\.negated"),
    _Topic(
        r"label\.genus|usage\.\w*genus", "The first phrase of the head's definition, which says what it is"
    ),
    _Topic(r"label\.(shared|rarest|same|\w+_coverage$)", "Words in both labels: {shared}"),
    _Topic(r"label\.tail_(only|weight|distinctive|coverage)", "Words only in the tail's label: {tail_only}"),
    _Topic(r"label\.head_(only|weight|distinctive)", "Words only in the head's label: {head_only}"),
    _Topic(r"label\.", "The length and form of the labels and definitions"),
    _Topic(r"mention\.head_", "The tail's names or definition mention the head: {flag}", r"mention\.head_"),
    _Topic(
        r"mention\.\w+definition",
        "The head's definition mentions the tail: {flag}",
        r"mention\.tail\w+definition",
    ),
    _Topic(r"mention\.", "A name of the head contains a name of the tail: {flag}", r"mention\.tail\w+name"),
    _Topic(r"usage\.link_rate", "How often a mention of a term in these words goes with such a link"),
    _Topic(
        r"usage\.present", "The head's text mentions a tail that it already has: {flag}", r"usage\.present"
    ),
    _Topic(r"usage\.", "How often terms with the head's words have this tail", facts="same_tail"),
    _Topic(r"analogy\.\w*siblings", "How often the differing words of the labels tell siblings apart"),
    _Topic(r"analogy\.\w*reversed", "How often the differing words of the labels occur in a reversed link"),
    _Topic(r"analogy\.", "How often the labels of linked terms differ in this way", facts="same_difference"),
    _Topic(
        r"structure\.\w+other_relation",
        "Another relation already connects the two terms: {flag}",
        r"structure\.\w+other_relation",
    ),
    _Topic(
        r"structure\.(\w+_is_implied|tail_is_(ancestor|descendant))",
        "The graph implies this link or its reverse, or one term is below the other: {flag}",
        r"structure\.(\w+_is_implied|tail_is_(ancestor|descendant))",
    ),
    _Topic(
        r"structure\.tail_below",
        "The tail is below one that the head already has or inherits: {flag}",
        r"structure\.tail_below",
    ),
    _Topic(
        r"structure\.siblings_",
        "The head's siblings that have this tail or one below it: {value:.0%}",
        r"structure\.siblings_",
    ),
    _Topic(
        r"structure\.(children_|descendants_with_tail)",
        "Descendants of the head have this tail or one below it: {flag}",
        r"structure\.(children_|descendants_with_tail)",
    ),
    _Topic(r"structure\.\w+restrictions", "How far each term satisfies the other's restrictions"),
    _Topic(r"structure\.\w+branch_answer", "How common this relation is in the branches of the two terms"),
    _Topic(r"structure\.head_\w*answer", "How many such links the head and its relatives already have"),
    _Topic(
        r"structure\.tail_(head_count|heads_mean|siblings_that)",
        "Terms that already have this tail: {value:,.0f}",
        r"structure\.tail_head_count",
    ),
    _Topic(r"structure\.head_\w+_count", "The depth of the head, and its number of relatives"),
    _Topic(r"structure\.tail_\w+_(count|fraction)", "The depth of the tail, and its number of relatives"),
    _Topic(r"structure\.", "How close the two terms are in the hierarchy"),
    _Topic(r"neighbor\.\w+present_answers", "The tail's text, compared with the tails that the head has"),
    _Topic(
        r"neighbor\.\w+(tail_heads?|vote)$",
        "How much the head's text resembles that of terms with this tail",
        facts="same_tail",
    ),
    _Topic(r"neighbor\.|text\.", "How much the texts of the two terms resemble each other"),
    _Topic(r"paths\.", "How often paths like those between the two terms go with such a link"),
    _Topic(r"profiles\.", "How typical the two terms' other links are of this relation"),
    _Topic(r"documents\.", "The documents that mention both terms"),
    _Topic(r"context\.fit", "How well the new term fits below the present parents of this child"),
    _Topic(r"context\.", "How well the other candidates fit, and where they are in the hierarchy"),
    _Topic(r"model\.", "The score that the embeddings give the link"),
    _Topic(r"query\.", "How often a query of this kind has a missing answer"),
)


def describe_features(
    index: LinkIndex, model: str, link: tuple[int, str, int], evidence: FeatureEvidence
) -> list[Reason]:
    """Return the topics that raise the score of `link` most, and then those that lower it most."""
    head, relation_id, tail = link
    contributions: dict[_Topic, dict[str, float]] = defaultdict(dict)
    for name, contribution in evidence.contributions.items():
        contributions[_find_topic(name)][name] = contribution
    weights = {topic: sum(values.values()) for topic, values in contributions.items()}
    best, *others = sorted(weights, key=weights.__getitem__, reverse=True)
    supporting = [best, *(topic for topic in others if weights[topic] >= _MIN_WEIGHT)][:_MAX_SUPPORTING]
    opposing = [topic for topic in reversed(others) if weights[topic] <= -_MIN_WEIGHT][:_MAX_OPPOSING]

    facts: dict[str | None, list[LabeledFact]] = defaultdict(list)
    for ids in evidence.analogous_links:
        kind = "same_tail" if ids[1] == index.entity_ids[tail] else "same_difference"
        if len(facts[kind]) < _MAX_FACTS and (fact := index.find_fact(ids[0], relation_id, ids[1])):
            facts[kind].append(fact)
    words, reasons = _compare_labels(index, head, tail), []
    for topic in (*supporting, *opposing):
        values = (value for name, value in evidence.values.items() if re.match(topic.value_pattern, name))
        value, sign = max(values, default=0.0), 1 if weights[topic] >= 0 else -1
        reasons.append(
            Reason(
                model=model,
                text=topic.template.format(value=value, flag="yes" if value > 0 else "no", **words),
                weight=weights[topic],
                feature=max(contributions[topic], key=lambda name: sign * evidence.contributions[name]),
                facts=facts.pop(topic.facts, []) if sign > 0 else [],
            )
        )
    return reasons


def describe_link(index: LinkIndex, model: str, link: tuple[int, str, int]) -> list[Reason]:
    """Return reasons without weights, for a `model` whose score cannot be split into contributions."""
    head, relation_id, tail = link
    tail_heads = index.get_targets(tail, [index.inverses[index.encode_relation(relation_id)]])
    other_heads = [other for other in tail_heads if other != head]
    tail_ref = index.get_entity_ref(tail)
    facts = [
        LabeledFact(index.get_entity_ref(other), relation_id, tail_ref) for other in other_heads[:_MAX_FACTS]
    ]
    return [
        Reason(model, "Words in both labels: {shared}".format(**_compare_labels(index, head, tail))),
        Reason(model, f"Terms that already have this tail: {len(other_heads):,}", facts=facts),
    ]


@cache
def _find_topic(feature_name: str) -> _Topic:
    """Return the topic of a feature. The features of an installed provider form one topic."""
    name = feature_name.removeprefix(_MARGIN_PREFIX)
    provider_topic = _Topic("", f"The features of the provider {name.partition('.')[0]}")
    return next((topic for topic in _TOPICS if re.match(topic.pattern, name)), provider_topic)


def _compare_labels(index: LinkIndex, head: int, tail: int) -> dict[str, str]:
    """Return the words that are in both labels, only in the head's and only in the tail's, as text."""
    head_words, tail_words = (
        {word.casefold(): word for word in _WORD_PATTERN.findall(index.get_label(entity) or "")}
        for entity in (head, tail)
    )
    groups = {
        "shared": [word for key, word in head_words.items() if key in tail_words],
        "head_only": [word for key, word in head_words.items() if key not in tail_words],
        "tail_only": [word for key, word in tail_words.items() if key not in head_words],
    }
    return {name: ", ".join(words) or "none" for name, words in groups.items()}
