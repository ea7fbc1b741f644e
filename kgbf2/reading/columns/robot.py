"""Map the columns of a ROBOT template, whose second row holds a template string for each column."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from kgbf2.graph.schema import IS_A
from kgbf2.reading.columns.mapping import ColumnMapping, LinkColumn
from kgbf2.reading.input import InputFile
from kgbf2.reading.layout import detect_text_layout

_TEMPLATE_STRING = re.compile(
    r"ID|LABEL|TYPE|\w+_TYPE|DOMAIN|RANGE|CHARACTERISTIC|>*(?:A[LTI]?|[SEDITPC][CPI]?) .+"
)
_SPLIT = re.compile(r" SPLIT=(.+)")
_ROLES = {
    "id": "ID",
    "label": r"LABEL|AL? (?:rdfs:)?label(?:@[\w-]+)?",
    "description": r"AL? (?:IAO:0000115|skos:definition|'?definition'?)(?:@[\w-]+)?",
    "synonyms": r"AL? (?:\w+:hasExactSynonym|IAO:0000118|skos:altLabel"
    r"|'?(?:has.exact.synonym|alternative (?:term|label))'?)(?:@[\w-]+)?",
    "xrefs": r"A (?:\w+:hasDbXref|'?database.cross.reference'?)",
    "obsolete": r"AT? owl:deprecated.*",
}
_RELATIONS = {
    "SC %": IS_A,
    "C %": IS_A,
    "EC %": "equivalent_to",
    "TI %": "instance_of",
    "TYPE": "instance_of",
}
_RESTRICTION = re.compile(r"S?C \(?('[^']+'|[^\s(]+) (?:some|value) %\)?")
_ASSERTION = re.compile(r"I ('[^']+'|[^%]+)")


def map_robot_template(file: InputFile) -> ColumnMapping | None:
    """Return the mapping that the template strings of `file` define, or None if it is no ROBOT template."""
    return _map_text(file.head, file.suffix)


@lru_cache(maxsize=4)  # Each table loader inspects the file.
def _map_text(text: str, suffix: str) -> ColumnMapping | None:
    first_row = detect_text_layout(text, suffix, lambda cells: False)
    if not (templates := next((row for row in first_row.sample[1:2] if _is_template_row(row)), None)):
        return None
    layout = detect_text_layout(text, suffix, lambda cells: cells == first_row.sample[0])
    # Parse again with the header line emptied, to find the line below the template strings.
    body = "\n" * (layout.first_line - 1) + text.split("\n", layout.first_line - 1)[-1]
    data = detect_text_layout(body, suffix, lambda cells: cells == templates)
    names = [*layout.raw_header, *[""] * len(templates)][: max(layout.width, len(templates))]
    layout = replace(
        layout, width=len(names), raw_header=names, first_line=data.first_line, sample=data.sample
    )
    columns: dict[str, int] = {}
    links = []
    class_types = layout.get_sample_values(templates.index("CLASS_TYPE")) if "CLASS_TYPE" in templates else []
    # In the legacy syntax, the column CLASS_TYPE says whether `C` is a superclass or an equivalent class.
    has_other_class_types = any(class_type.lower() != "subclass" for class_type in class_types)
    for index, template in enumerate(templates):
        separator = split[1] if (split := _SPLIT.search(template)) else ""
        template = _SPLIT.sub("", template).strip()
        if role := next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, template)), None):
            columns.setdefault(role, index)
        elif template in _RELATIONS and not (template == "C %" and has_other_class_types):
            links.append(LinkColumn(index, _RELATIONS[template], separator, is_manchester=True))
        elif match := _RESTRICTION.fullmatch(template) or _ASSERTION.fullmatch(template):
            axiom = "asserted" if template.startswith("I ") else "restriction"
            links.append(LinkColumn(index, _to_relation_id(match[1]), separator, axiom, is_manchester=True))
    if "id" not in columns and "label" not in columns:
        return None
    return ColumnMapping(layout, {"id": columns.get("label", 0)} | columns, links=links)


def _to_relation_id(name: str) -> str:
    """Convert a property's CURIE or quoted label to a relation id."""
    return name.strip("' ").replace(" ", "_")


def _is_template_row(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    has_key = "ID" in filled or "LABEL" in filled
    return has_key and 2 * sum(bool(_TEMPLATE_STRING.fullmatch(cell)) for cell in filled) > len(filled) > 1
