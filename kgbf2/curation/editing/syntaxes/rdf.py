"""The edits that Turtle and RDF/XML share: OWL's mapping to RDF, and the position of new statements."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from kgbf2.curation.editing.syntaxes.editor import find_mode, find_predecessors
from kgbf2.curation.editing.syntaxes.statements import (
    OWL,
    RDF,
    SUBCLASS_OF,
    TYPE,
    Assertion,
    Literal,
    Restriction,
    Statement,
    Value,
    get_sort_key,
    group_by_subject,
    is_blank,
)
from kgbf2.curation.editing.text_edits import TextEdit, build_deletion, skip_line_suffix

_REIFICATIONS = {
    f"{OWL}annotatedSource": (f"{OWL}annotatedProperty", f"{OWL}annotatedTarget"),
    f"{RDF}subject": (f"{RDF}predicate", f"{RDF}object"),
}
"""For the property that names the subject of a reified triple, those that name its predicate and object."""
_MIN_CARDINALITIES = (f"{OWL}minQualifiedCardinality", f"{OWL}qualifiedCardinality")
_SUBJECT_PLACEHOLDER = "\0"


@dataclass(eq=False, slots=True)
class Block:
    """A node element, or a subject with its predicate-object list. The list starts at `body_start`."""

    subject: str
    start: int
    body_start: int
    end: int = 0
    statements: list[Statement] = field(default_factory=list)
    descendants: list[Statement] = field(default_factory=list)
    """For a top-level block, all statements in its range."""


@dataclass
class Node:
    """A resource to write. A blank `subject` is written only if `is_referenced`."""

    subject: str
    properties: list["Property"]
    is_referenced: bool = False


Property = tuple[str, "str | Literal | Node"]


class RdfDocument(ABC):
    """A `Document` in an RDF syntax. `roots` are the top-level ones of `blocks`, in file order."""

    has_axioms = False
    _comment_pattern: str
    """The regular expression for a comment within one line."""
    _axiom_separator: str
    """The whitespace between a block and the annotations of one of its axioms."""
    _default_separator: str

    def __init__(self, text: str, roots: list[Block], blocks: list[Block]) -> None:
        self._text, self._roots = text, roots
        self.statements = [statement for root in roots for statement in root.descendants]
        self._statements_by_subject = group_by_subject(self.statements)
        self._block_by_statement = {statement: block for block in blocks for statement in block.statements}
        self._root_by_statement = {statement: root for root in roots for statement in root.descendants}
        self._blocks_by_subject = defaultdict(list)
        for block in blocks:
            self._blocks_by_subject[block.subject].append(block)
        self._references: dict[str, list[Statement]] = defaultdict(list)
        """The statements whose object is each blank node."""
        self._blank_objects: dict[Statement, str] = {}
        self._reifications: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            if isinstance(node := statement.value, str):
                if statement.predicate in _REIFICATIONS:
                    self._reifications[node].append(statement)
                if is_blank(node):
                    self._references[node].append(statement)
                    self._blank_objects[statement] = node
        for statement, node in self._blank_objects.items():
            statement.value = self._parse_restriction(node) or node
        self._predicate_orders = Counter(
            tuple(dict.fromkeys(statement.predicate for statement in block.statements)) for block in blocks
        )
        self._precedes = cache(self._compare_predicates)

    def check_removal(self, statement: Statement) -> str | None:
        if statement.start == statement.end:
            return "The file states it in the tag of an XML element. Remove it manually."
        removed = self._collect_removals([statement])
        for nested in self._list_nested(statement):
            if is_blank(nested.subject):
                is_required = not removed.issuperset(self._references[nested.subject])
            else:
                is_required = not any(
                    other not in removed
                    and (other.predicate, other.value) == (nested.predicate, nested.value)
                    for other in self._statements_by_subject[nested.subject]
                )
            if is_required:
                return "The file describes another resource inside this link. Remove it manually."
        return None

    def build_edits(
        self, additions: Sequence[Assertion], removals: Sequence[Statement], labels: Mapping[str, str]
    ) -> list[TextEdit]:
        removed = self._collect_removals(removals)
        insertions: dict[Block, list[tuple[int, Property]]] = defaultdict(list)
        axioms: dict[Block | str, list[Node]] = defaultdict(list)
        new_nodes: dict[str, list[Assertion]] = defaultdict(list)
        for assertion in self._sort_assertions(additions):
            if (block := self._select_block(assertion, removed)) is None:
                new_nodes[assertion.subject].append(assertion)
                continue
            value, nodes = self._convert_assertion(assertion)
            existing = [(statement.predicate, statement.value) for statement in block.statements]
            insertions[block].append((self._find_index(existing, assertion), (assertion.predicate, value)))
            axioms[self._find_root(block)] += nodes

        edits: list[TextEdit] = []
        edited_roots = {*axioms, *(self._root_by_statement[statement] for statement in removed)}
        deleted_roots = {
            root
            for root in self._roots
            if root in edited_roots and root not in axioms and removed.issuperset(root.descendants)
        }
        edits += (
            build_deletion(self._text, root.start, root.end, with_blank_lines=True) for root in deleted_roots
        )
        nested = {other for statement in removed for other in self._list_nested(statement)}
        outermost = [
            other for other in removed - nested if self._root_by_statement[other] not in deleted_roots
        ]
        blocks = {*insertions, *(self._block_by_statement[statement] for statement in outermost)}
        for block in sorted(blocks, key=lambda block: block.start):
            edits += self._edit_block(block, sorted(insertions[block], key=lambda item: item[0]), removed)
        for index, root in enumerate(self._roots):
            if axioms.get(root):
                edits.append(
                    TextEdit.from_insertion(self._find_end(index), self._format_axioms(axioms[root]))
                )
        edits += self._insert_nodes(new_nodes)
        return [*self._declare_prefixes(), *edits]

    @abstractmethod
    def _edit_block(
        self, block: Block, insertions: list[tuple[int, Property]], removed: Collection[Statement]
    ) -> Iterator[TextEdit]:
        """Delete the `removed` statements of `block`, and insert each property before its index."""

    @abstractmethod
    def _format_node(self, node: Node) -> str:
        """Return `node` as a top-level block, without the indentation of its first line."""

    @abstractmethod
    def _declare_prefixes(self) -> Iterator[TextEdit]:
        """Declare the prefixes that the formatted text needs."""

    def _can_nest(self, node: Node) -> bool:
        """Return whether the blank `node` can be written as the object of a statement."""
        return True

    def _parse_restriction(self, node: str) -> Restriction | None:
        values = {
            statement.predicate: statement.value for statement in self._statements_by_subject.get(node, ())
        }
        filler = values.get(f"{OWL}someValuesFrom") or values.get(f"{OWL}hasValue")
        minimums = (values.get(name) for name in _MIN_CARDINALITIES)
        if any(isinstance(minimum, Literal) and minimum.text.strip("+0") for minimum in minimums):
            filler = values.get(f"{OWL}onClass")
        if isinstance(property := values.get(f"{OWL}onProperty"), str) and isinstance(filler, str):
            return Restriction(property, filler, f"{OWL}hasValue" in values)
        return None

    def _list_nested(self, statement: Statement) -> list[Statement]:
        """Return the other statements within the range of `statement`."""
        return [
            other
            for other in self._root_by_statement[statement].descendants
            if statement.start < other.start and other.end <= statement.end and other.start < statement.end
        ]

    def _collect_removals(self, statements: Sequence[Statement]) -> set[Statement]:
        """Return `statements`, their reifications, and the blank nodes that only these refer to."""
        removed, pending = set[Statement](), list(statements)
        while pending:
            if (statement := pending.pop()) in removed:
                continue
            removed.add(statement)
            pending += self._list_nested(statement)
            if (node := self._blank_objects.get(statement)) and removed.issuperset(self._references[node]):
                pending += self._statements_by_subject.get(node, ())
            for reference in self._reifications.get(statement.subject, ()):
                reification = self._statements_by_subject[reference.subject]
                values = {other.predicate: other.value for other in reification}
                triple = [values.get(name) for name in _REIFICATIONS[reference.predicate]]
                if triple == [statement.predicate, statement.value]:
                    pending += reification
        return removed

    def _select_block(self, assertion: Assertion, removed: set[Statement]) -> Block | None:
        """Return the block of the subject that has the predicate, or else its type, or else the largest."""

        def get_priority(block: Block) -> tuple[bool, bool, int]:
            predicates = {statement.predicate for statement in block.statements}
            return assertion.predicate in predicates, TYPE in predicates, len(block.statements)

        blocks = [
            block
            for block in self._blocks_by_subject.get(assertion.subject, ())
            if block.descendants or any(statement.start < statement.end for statement in block.statements)
            if block.descendants or not removed.intersection(self._find_root(block).descendants)
        ]
        return max(blocks, key=get_priority, default=None)

    def _find_root(self, block: Block) -> Block:
        return self._root_by_statement[block.statements[0]]

    def _compare_predicates(self, first: str, second: str) -> bool:
        """Return whether the file usually writes `first` before `second`."""
        votes = sum(
            count if order.index(first) < order.index(second) else -count
            for order, count in self._predicate_orders.items()
            if first in order and second in order
        )
        return votes > 0 if votes else _get_default_key(first) < _get_default_key(second)

    def _find_index(self, existing: Sequence[tuple[str, Value]], assertion: Assertion) -> int:
        """Return the index in `existing`, pairs of predicate and value, before which `assertion` belongs."""
        key = get_sort_key(assertion.value)
        if indices := [index for index, pair in enumerate(existing) if pair[0] == assertion.predicate]:
            return next(
                (index for index in indices if get_sort_key(existing[index][1]) > key), indices[-1] + 1
            )
        # The boundary between two predicates that contradicts the fewest of the others.
        signs = [1 if self._precedes(predicate, assertion.predicate) else -1 for predicate, _ in existing]
        boundaries = [
            index
            for index in range(len(existing) + 1)
            if index in (0, len(existing)) or existing[index - 1][0] != existing[index][0]
        ]
        return max(boundaries, key=lambda index: (sum(signs[:index]), index))

    def _sort_assertions(self, assertions: Sequence[Assertion]) -> Iterator[Assertion]:
        """Yield the `assertions` of each subject in the file's order of predicates."""
        groups: dict[str, list[Assertion]] = defaultdict(list)
        for assertion in assertions:
            group = groups[assertion.subject]
            group.insert(self._find_index([other[1:3] for other in group], assertion), assertion)
        return (assertion for group in groups.values() for assertion in group)

    def _convert_assertion(self, assertion: Assertion) -> tuple[str | Literal | Node, list[Node]]:
        """Return the object to write for `assertion`, and the top-level nodes that it needs."""
        subject, predicate, value, annotations, _ = assertion
        label = "_:genid" + hashlib.sha256(repr(assertion).encode()).hexdigest()[:12]
        nodes: list[Node] = []
        written: str | Literal | Node
        if isinstance(value, Restriction):
            properties: list[Property] = [
                (TYPE, f"{OWL}Restriction"),
                (f"{OWL}onProperty", value.property),
                (f"{OWL}hasValue" if value.has_value else f"{OWL}someValuesFrom", value.filler),
            ]
            value, written = label, Node(label, properties, is_referenced=bool(annotations))
            if not self._can_nest(written):
                nodes, written = [written], label
        else:
            written = value
        if annotations:
            triple = {"Source": subject, "Property": predicate, "Target": value}
            reification = [(f"{OWL}annotated{role}", node) for role, node in triple.items()]
            nodes.append(Node(f"{label}a", [(TYPE, f"{OWL}Axiom"), *reification, *annotations]))
        return written, nodes

    def _format_axioms(self, nodes: list[Node]) -> str:
        return "".join(self._axiom_separator + self._format_node(node) for node in nodes)

    def _find_end(self, index: int) -> int:
        """Return the offset after the root at `index`, and after the blank nodes that directly follow it."""
        roots = self._roots
        while index + 1 < len(roots) and is_blank(roots[index + 1].subject):
            if self._text[roots[index].end : roots[index + 1].start].strip():
                break
            index += 1
        return skip_line_suffix(self._text, roots[index].end, self._comment_pattern)

    def _insert_nodes(self, assertions_by_subject: Mapping[str, list[Assertion]]) -> Iterator[TextEdit]:
        """Insert a block for each subject among the blocks of its type, with the file's usual heading."""
        if not assertions_by_subject:
            return
        separator = self._find_separator()
        indices_by_type = defaultdict(list)
        for index, root in enumerate(self._roots):
            for statement in root.statements if not is_blank(root.subject) else ():
                if statement.predicate == TYPE:
                    indices_by_type[statement.value].append(index)
        for subject, assertions in sorted(assertions_by_subject.items()):
            node, axioms = Node(subject, []), list[Node]()
            for assertion in assertions:
                value, nodes = self._convert_assertion(assertion)
                node.properties.append((assertion.predicate, value))
                axioms += nodes
            types = (assertion.value for assertion in assertions if assertion.predicate == TYPE)
            indices = indices_by_type.get(next(types, "")) or [len(self._roots) - 1]
            position = find_predecessors([self._roots[index].subject for index in indices], [subject])[
                subject
            ]
            # `--` would end an XML comment.
            heading = separator.replace(_SUBJECT_PLACEHOLDER, subject.replace("--", "-%2D"))
            text = heading + self._format_node(node) + self._format_axioms(axioms)
            yield TextEdit.from_insertion(self._find_end(indices[max(position, 0)]), text)

    def _find_separator(self) -> str:
        """Return the usual text before a named block. It may have a comment that holds the subject."""
        separators = (
            self._text[
                skip_line_suffix(self._text, previous.end, self._comment_pattern) : root.start
            ].replace(root.subject, _SUBJECT_PLACEHOLDER)
            for previous, root in pairwise(self._roots)
            if not is_blank(root.subject)
        )
        reusable = (text for text in separators if text.isspace() or text.count(_SUBJECT_PLACEHOLDER) == 1)
        return find_mode(reusable, self._default_separator)


def _get_default_key(predicate: str) -> tuple[bool, bool, str]:
    """Return the position of `predicate` where a file shows no order: the type, the parents, then by IRI."""
    return predicate != TYPE, predicate != SUBCLASS_OF, predicate
