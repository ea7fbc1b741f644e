"""The methods of the Python API that the JSON API and the MCP server expose."""

import inspect
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import msgspec
import polars as pl

from kgbf2.curation.review.session import ReviewSession
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.project import Project
from kgbf2.web.service import ProjectService
from kgbf2.web.signatures import InputRows, build_arguments_type, get_result_type

_SERVER_PARAMETERS = ("device", "encoder", "encoding")
"""The server chooses the device, and a request cannot make it read a file or download a model."""


class Operation:
    """A `method` of `Project` or `ReviewSession`, without the parameters `exclude`.

    `records_decisions` marks a method whose `curator` defaults to the server's.
    """

    def __init__(
        self, method: Callable[..., Any], *, records_decisions: bool = False, exclude: Collection[str] = ()
    ) -> None:
        self.name = method.__name__
        self.description = inspect.getdoc(method) or ""
        self.arguments_type = build_arguments_type(method, (*_SERVER_PARAMETERS, *exclude))
        self.result_type = get_result_type(method)
        self._records_decisions = records_decisions
        self._is_session_method = getattr(ReviewSession, self.name, None) is method
        self._table_parameters = [
            field.name
            for field in msgspec.structs.fields(self.arguments_type)
            if field.type in (InputRows, InputRows | None)
        ]

    def call_method(self, service: ProjectService, arguments: msgspec.Struct) -> Any:
        """Call the method with `arguments`, of `arguments_type`, and return a value of `result_type`."""
        keywords, project = msgspec.structs.asdict(arguments), service.get_project()
        for name in self._table_parameters:
            if keywords[name] is not None:
                keywords[name] = _to_data_frame(name, keywords[name])
        # The Python API would also accept the path of a model's directory.
        if (model_name := keywords.get("name")) not in (None, *(names := project.registry.list_names())):
            raise UnknownNameError.among("model", str(model_name), names)
        if self._records_decisions:
            keywords["curator"] = (keywords["curator"] or "").strip() or service.curator
        method = getattr(service.get_session() if self._is_session_method else project, self.name)
        with service.decision_lock if self._records_decisions else nullcontext():
            result = method(**keywords)
        return result.to_dicts() if isinstance(result, pl.DataFrame) else result


def _to_data_frame(parameter: str, rows: InputRows) -> pl.DataFrame:
    if not (columns := [column for row in rows for column in row]):
        raise UsageError(f"{parameter} must have at least one row with a value, got {rows}.")
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String))


def _build_operations(*methods: Callable[..., Any]) -> list[Operation]:
    return [Operation(method) for method in methods]


API_OPERATIONS = [
    *_build_operations(Project.status, Project.models, ReviewSession.search, ReviewSession.term),
    *_build_operations(Project.query, Project.sentences),
    *_build_operations(Project.predict, Project.score, Project.place, Project.place_term, Project.similar),
    *_build_operations(Project.explain, Project.audit, Project.align),
    *(
        Operation(method, records_decisions=True)
        for method in (
            Project.decide,
            Project.record,
            Project.undo,
            Project.redo,
            Project.add_term,
            Project.edit_term,
            Project.withdraw_term,
        )
    ),
    *_build_operations(Project.decisions, Project.ontologies, Project.patch),
]
