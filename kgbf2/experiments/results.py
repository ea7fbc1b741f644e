"""The results of `compare` and `backtest`. The CLI imports this module at startup."""

from typing import Any

from msgspec import Struct

VOTE_BASELINE, FREQUENCY_BASELINE = BASELINES = "vote", "frequency"
NO_RERANKER_SUFFIX = " (energy alone)"
"""The suffix of the row that evaluates a reranked model without its reranker."""
DEFAULT_MODELS = "bf2,transe,distmult,rotate"
DEFAULT_TIME_LIMIT = 60.0


class MetricEstimates(Struct, frozen=True, kw_only=True):
    """Ranking or classification metrics. Those of the other task are None."""

    triples: int = 0
    mrr: float | None = None
    hits_at_1: float | None = None
    hits_at_10: float | None = None
    accuracy: float | None = None
    auroc: float | None = None
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% confidence interval of each metric."""


class RelationMetrics(MetricEstimates, frozen=True):
    """The metrics over the test triples of one relation."""

    relation: str


class CurvePoint(Struct, frozen=True):
    """The validation metric at one point of training."""

    seconds: float
    epoch: int
    value: float


class ComparisonRow(MetricEstimates, frozen=True):
    """The test metrics and resource use of one model."""

    model: str
    error: str | None = None
    """The error message if the model failed, in which case there are no metrics."""
    uses: tuple[str, ...] = ()
    """The inputs that it uses besides the facts: `words` and `reranker`."""
    behind_best: tuple[float, float] | None = None
    """The 95% interval for the best row's MRR or accuracy minus this row's, paired by triple."""
    train_seconds: float | None = None
    test_seconds: float | None = None
    peak_memory_mb: float | None = None
    epochs: int | None = None
    still_improving: bool = False
    """Whether the last validation value was clearly the highest."""
    settings: dict[str, Any] = {}
    curve: list[CurvePoint] = []
    relations: list[RelationMetrics] = []
    """The metrics per relation, the most frequent relation first."""


class SplitSizes(Struct, frozen=True, kw_only=True):
    """The numbers of entities and triples in the split of a comparison."""

    entities: int
    train: int
    valid: int
    test: int
    automatic: bool
    """Whether the test triples were sampled from the graph."""
    overlap: int = 0
    """The number of test triples that were removed from the graph or from the validation file."""
    unseen: int = 0
    """The number of test triples with an entity or relation that the graph lacks."""


class Comparison(Struct, frozen=True, kw_only=True):
    """The result of `Project.compare`."""

    figures: tuple[str, ...]
    """The names of the measured metrics, the primary one first."""
    validated_by: str
    """The name of the metric in the validation curves."""
    split: SplitSizes
    time_limit: float
    seed: int
    threads: int
    rows: list[ComparisonRow]
    report: str = ""
    """The path of the HTML report."""


LEXICAL_BASELINE = "lexical"
LINK_KINDS = {
    "old_to_old": "between old terms",
    "new_to_old": "new term to old term",
    "new_to_new": "between new terms",
    "old_to_new": "old term to new term",
}


class AddedLink(Struct, frozen=True, kw_only=True):
    """A link that the new release added. Terms of the old release keep their old ids."""

    head: str
    relation: str
    tail: str
    head_label: str
    tail_label: str
    kind: str
    """A key of `LINK_KINDS`."""
    edit: str
    """`first_parent`, `move_down`, `other_parent` or `other_relation`."""
    barred: bool
    """Whether the filters of `predict` exclude it, or the old release does not use its relation."""
    rank: int | None
    lexical_rank: int | None
    """Its rank by the model and by the baseline, or None if it is not in the top 100."""


class Recall(Struct, frozen=True, kw_only=True):
    """The recall of one method for one group of links."""

    kind: str
    """The name of the group: a key of `LINK_KINDS`, a relation, or a kind of edit."""
    method: str
    links: int
    top_1: int
    top_10: int
    top_100: int
    """The numbers of links with a rank of at most 1, 10 and 100."""
    mrr: float
    """A link that was not proposed counts as 0."""
    mrr_interval: tuple[float, float]


class BulkRecall(Struct, frozen=True, kw_only=True):
    """The numbers of added links between old terms in the first rows of a bulk prediction."""

    method: str
    links: int
    first_100: int
    first_1000: int
    first_10000: int


class Backtest(Struct, frozen=True, kw_only=True):
    """The result of `Project.backtest`."""

    model: str
    train_seconds: float
    new_terms: int
    followed_ids: int
    """The number of old terms that the new release replaced or merged."""
    added: int
    """The number of evaluated links, which is the length of `links`."""
    already_implied: int
    """The number of added links that were not evaluated because the old release entails them."""
    barred: int
    recall: list[Recall]
    recall_by_relation: list[Recall]
    recall_by_edit: list[Recall]
    bulk: list[BulkRecall]
    links: list[AddedLink]
