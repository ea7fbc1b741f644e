"""The OpenAPI description of the JSON API."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from kgbf2.web.operations import Operation
from kgbf2.web.routing import ErrorResponse

API_PREFIX = "/v1"
_ERROR_DESCRIPTIONS = {
    "400": "The request is invalid. Nothing was changed.",
    "401": "The access key is missing or wrong.",
    "503": "The workspace or the Neo4j server cannot be used.",
}


def build_openapi_document(operations: Sequence[Operation]) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document with one POST path for each of `operations`."""
    types = [type_ for operation in operations for type_ in (operation.arguments_type, operation.result_type)]
    (*schemas, error_schema), components = msgspec.json.schema_components(
        [*types, ErrorResponse], ref_template="#/components/schemas/{name}"
    )
    errors = {
        status: _describe_body(description, error_schema)
        for status, description in _ERROR_DESCRIPTIONS.items()
    }
    paths = {
        f"{API_PREFIX}/{operation.name}": {
            "post": {
                "operationId": operation.name,
                "summary": operation.description.partition("\n")[0],
                "description": operation.description,
                "requestBody": _describe_body("The keyword arguments.", arguments_schema),
                "responses": {"200": _describe_body("The result.", result_schema), **errors},
            }
        }
        for operation, arguments_schema, result_schema in zip(
            operations, schemas[::2], schemas[1::2], strict=True
        )
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "kgbf2",
            "version": version("kgbf2"),
            "description": "Each operation is the method of the Python API with the same name. Entities are "
            "identified by id or by label. `name` selects a model, and defaults to the newest.",
        },
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"accessKey": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"accessKey": []}],
    }


def _describe_body(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
