"""The user's options for a training run. The command line imports this module, so it must import quickly."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kgbf2.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from kgbf2.graph.merge import Graph
    from kgbf2.reading.input import InputFile

CHECKPOINT_SECONDS = 60.0
MAX_SEED = 2**62 - 1

MentionLoader = Callable[["Graph"], "pl.DataFrame | None"]
"""`kgbf2.ingestion.corpora.load_mentions` for one workspace."""


class ValidationResult(NamedTuple):
    """One measurement of the validation metric, `seconds` after the start of the run."""

    seconds: float
    epoch: int
    metric_name: str
    value: float


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    model: str = "bf2"
    preset: str | None = None
    valid: Path | InputFile | pl.DataFrame | None = None
    """A file of validation triples, or a table with the columns `head`, `relation`, `tail` and `truth`."""
    relations: Sequence[str] = ()
    """The relations to predict, which validation holds out and measures. The others are only context."""
    exclude_relations: Sequence[str] = ()
    """The relations to leave out of training."""
    encoder: str | None = None
    time_limit: float | None = None
    """In seconds."""
    seed: int = 0
    device: str = "auto"
    start_from: str | None = None
    """The name of a trained model to warm-start from."""
    features: Sequence[str] = ()
    """The entry point names of additional feature providers for the reranker."""
    history: Sequence[Path] = ()
    """Earlier releases of the ontology, from whose edits the reranker also learns."""
    resume: bool = False
    refit: bool = True
    """With an automatic split, continue training on all facts after the evaluation."""
    on_validation: Callable[[ValidationResult], None] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Overrides of the model family's settings."""

    def __post_init__(self) -> None:
        if self.time_limit is not None and not self.time_limit > 0:
            raise UsageError(f"time_limit must be more than 0 seconds, got {self.time_limit}.")
        if not 0 <= self.seed <= MAX_SEED:
            raise UsageError(f"seed must be between 0 and {MAX_SEED}, got {self.seed}.")
        if self.start_from and (conflicts := self._list_warm_start_conflicts()):
            raise UsageError(
                f"--from keeps the settings of {self.start_from}, but got {', '.join(conflicts)}. "
                "Pass only --epochs or --time-limit."
            )

    def _list_warm_start_conflicts(self) -> list[str]:
        """Return the names of the options that are set and cannot be combined with `start_from`."""
        inherited = ("preset", "encoder", "features", "history", "relations", "exclude_relations")
        names = [name for name in inherited if getattr(self, name)]
        if self.valid is not None:
            names.append("valid")
        return names + [name for name in self.settings if name != "epochs"]
