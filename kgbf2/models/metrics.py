"""The metrics that evaluation reports and that model cards store."""

from msgspec import Struct


class RelationMetrics(Struct, frozen=True, kw_only=True):
    """The link prediction metrics of one relation, or of one kind of edit."""

    triples: int
    mrr: float
    hits_at_1: float
    hits_at_10: float
    head_mrr: float
    tail_mrr: float
    intervals: dict[str, tuple[float, float]] = {}


class RankingMetrics(Struct, frozen=True, kw_only=True):
    """Link prediction metrics over the filtered ranks of both the head and the tail of each triple."""

    mrr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    mean_rank: float
    triples: int
    trained_on: int = 0
    """The number of evaluated triples that were in the training set, which inflate the metrics."""
    unseen: int = 0
    """The number of triples with an entity or relation unknown to the model. They are included."""
    relations: dict[str, RelationMetrics] = {}
    edits: dict[str, RelationMetrics] = {}
    """The metrics by kind of edit. It is empty if no triple has a hierarchy relation."""
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% confidence intervals of `mrr`, `hits_at_1` and `hits_at_10`."""


class ClassificationMetrics(Struct, frozen=True, kw_only=True):
    """Triple classification metrics. The counts are as in `RankingMetrics`."""

    accuracy: float
    auroc: float | None
    """None unless there are both positive and negative triples."""
    triples: int
    trained_on: int = 0
    unseen: int = 0
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% confidence intervals of `accuracy` and `auroc`."""
