"""Word vector metrics. An item with an out-of-vocabulary word is skipped, which lowers `coverage`."""

from msgspec import Struct


class AnalogySectionMetrics(Struct, frozen=True, kw_only=True):
    accuracy: float | None
    """None if no question of the section is covered."""
    questions: int
    covered: int


class AnalogyMetrics(Struct, frozen=True, kw_only=True):
    accuracy: float
    questions: int
    covered: int
    coverage: float
    semantic: float | None
    syntactic: float | None
    """Sections named `gram...` are syntactic. Both accuracies are None if the file has no such section."""
    sections: dict[str, AnalogySectionMetrics]


class SimilarityMetrics(Struct, frozen=True, kw_only=True):
    """The correlation between cosine similarities and human ratings."""

    spearman: float
    pearson: float
    pairs: int
    covered: int
    coverage: float


WordMetrics = AnalogyMetrics | SimilarityMetrics
