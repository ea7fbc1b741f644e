"""The time and memory limits of a user's Cypher query."""

from dataclasses import dataclass

from kgbf2.errors import QueryError, UsageError

DEFAULT_TIMEOUT_SECONDS = 120.0
DEFAULT_MEMORY_LIMIT_GIB = 4.0
_MAX_TIMEOUT_SECONDS = 1_000_000
_MIN_MEMORY_LIMIT_GIB, _MAX_MEMORY_LIMIT_GIB = 0.1, 1024
_REMEDY = "Give variable-length patterns a type and an upper bound, add a LIMIT, or raise"


@dataclass(frozen=True)
class QueryLimits:
    """`timeout` is in seconds. `memory_limit` is in GiB, and a Neo4j server applies its own instead."""

    timeout: float = DEFAULT_TIMEOUT_SECONDS
    memory_limit: float = DEFAULT_MEMORY_LIMIT_GIB

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= _MAX_TIMEOUT_SECONDS:
            raise UsageError(
                f"timeout must be above 0 and at most {_MAX_TIMEOUT_SECONDS} seconds, got {self.timeout}."
            )
        if not _MIN_MEMORY_LIMIT_GIB <= self.memory_limit <= _MAX_MEMORY_LIMIT_GIB:
            raise UsageError(
                f"memory_limit must be between {_MIN_MEMORY_LIMIT_GIB} and {_MAX_MEMORY_LIMIT_GIB} GiB, "
                f"got {self.memory_limit}."
            )

    def build_timeout_error(self) -> QueryError:
        return QueryError(f"The query exceeded its timeout of {self.timeout:g} s. {_REMEDY} --timeout.")

    def build_memory_error(self) -> QueryError:
        return QueryError(
            f"The query exceeded its memory limit of {self.memory_limit:g} GiB. {_REMEDY} --memory-limit."
        )
