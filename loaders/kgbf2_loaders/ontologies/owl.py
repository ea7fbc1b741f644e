"""Parser for OWL/XML and OWL functional syntax.

Both syntaxes are parsed into the same expression trees, which are then converted to the part of OWL's
mapping to RDF that `rules` uses.
"""

import re
from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple
from urllib.parse import urljoin

import polars as pl

from kgbf2.reading.functional_syntax import STANDARD_PREFIXES, TOKEN_PATTERN, unescape_string
from kgbf2.reading.input import InputFile
from kgbf2.reading.limits import MAX_NESTING_DEPTH, WRONG_FILE_REMEDY, validate_prefix_iri
from kgbf2.reading.loader import Report
from kgbf2.reading.xml import Element, get_local_name, get_root_name, iter_root_children
from kgbf2_loaders.ontologies.detection import is_manchester_syntax
from kgbf2_loaders.ontologies.triples import (
    LOGIC_ONLY,
    SYNTAX_ERROR_REMEDY,
    TripleRow,
    build_chain_triples,
    build_triple_table,
)

_XML_NAMESPACE = "{http://www.w3.org/XML/1998/namespace}"

_DECLARATION_TYPES = {"DataProperty": "owl:DatatypeProperty", "Datatype": "rdfs:Datatype"}
_CHARACTERISTICS = ("TransitiveObjectProperty", "SymmetricObjectProperty")
_BINARY_AXIOMS = {
    "SubClassOf": "rdfs:subClassOf",
    "InverseObjectProperties": "owl:inverseOf",
    "ObjectPropertyDomain": "rdfs:domain",
    "ObjectPropertyRange": "rdfs:range",
}
_EQUIVALENCE_AXIOMS = {"EquivalentClasses": "owl:equivalentClass", "SameIndividual": "owl:sameAs"}
_ASSERTIONS = ("AnnotationAssertion", "ObjectPropertyAssertion", "DataPropertyAssertion")
_CONNECTIVES = {
    "ObjectIntersectionOf": "owl:intersectionOf",
    "ObjectUnionOf": "owl:unionOf",
    "ObjectComplementOf": "owl:complementOf",
}
_EXISTENTIALS = ("ObjectSomeValuesFrom", "ObjectHasValue")


class OwlLiteral(NamedTuple):
    value: str
    language: str


class OwlExpression(NamedTuple):
    """An axiom or class expression, such as `SubClassOf(A B)`, with full IRIs and without annotations."""

    name: str
    arguments: list["str | OwlLiteral | OwlExpression"]
    line: int


_Argument = str | OwlLiteral | OwlExpression


def parse_triples(file: InputFile, report: Report) -> pl.DataFrame:
    """Parse a `file` in OWL/XML or functional syntax into a triple table."""
    if is_manchester_syntax(file):
        raise file.error(
            "Manchester syntax is not supported", "Convert it to another syntax with Protégé or ROBOT."
        )
    if (root_name := get_root_name(file)) not in (None, "Ontology"):
        raise file.error(f"it is not an ontology: its root element is <{root_name}>", "Download it again.")
    mapper = _RdfMapper()
    for axiom in _parse_xml(file, report) if root_name else _parse_functional(file):
        report.read["axioms"] += axiom.name != "Ontology"
        if not mapper.add_axiom(axiom):
            if axiom.name in (
                *_BINARY_AXIOMS,
                *_EQUIVALENCE_AXIOMS,
                *_ASSERTIONS,
                "ClassAssertion",
                "Declaration",
            ):
                raise file.error(f"this {axiom.name} has invalid arguments", "Fix the axiom.", axiom.line)
            report.skip(f"axioms that make no edge ({axiom.name})")
    return build_triple_table(mapper.rows, report)


def _parse_functional(file: InputFile) -> Iterator[OwlExpression]:
    """Yield the axioms of a `file` in functional syntax, then an `Ontology` expression with its IRI."""
    text, prefixes = file.text(), dict(STANDARD_PREFIXES)
    stack: list[OwlExpression] = []
    line, position, is_complete = 1, 0, False
    for token in TOKEN_PATTERN.finditer(text):
        if not token.lastgroup:
            break
        start = token.start(token.lastgroup)
        line, position = line + text.count("\n", position, start), start
        if token["invalid"] or not (token["open"] or stack) or len(stack) > MAX_NESTING_DEPTH:
            raise file.error(
                "this is not OWL functional syntax, or is nested too deeply", SYNTAX_ERROR_REMEDY, line
            )
        if token["open"]:
            stack.append(OwlExpression(token["open"][:-1].strip(), [], line))
        elif not token["close"]:
            stack[-1].arguments.append(_parse_atom(token, stack[-1].name == "Prefix", prefixes, file, line))
        elif (expression := stack.pop()).name == "Prefix" and expression.arguments:
            prefix = str(expression.arguments[0]).partition(":")[0]
            prefixes[prefix] = validate_prefix_iri(str(expression.arguments[-1]))
        elif len(stack) < 2:
            is_complete = is_complete or expression.name == "Ontology"
            yield expression
        elif expression.name != "Annotation":
            stack[-1].arguments.append(expression)
    if stack or not is_complete:
        raise file.error("the file ends before Ontology(...) is closed", SYNTAX_ERROR_REMEDY, line)


def _parse_atom(
    token: re.Match[str], in_prefix_declaration: bool, prefixes: dict[str, str], file: InputFile, line: int
) -> _Argument:
    """Convert a literal, IRI or name `token` to an argument."""
    if token["text"] is not None:
        return OwlLiteral(unescape_string(token["text"]), (token["language"] or "").lower())
    if (name := token["name"]) is None:
        return token["iri"]
    if in_prefix_declaration or ":" not in name or name.startswith("_:"):
        return name
    return _expand_prefixed_name(name, prefixes, file, line)


def _expand_prefixed_name(name: str, prefixes: dict[str, str], file: InputFile, line: int) -> str:
    prefix, _, local_name = name.partition(":") if ":" in name else ("", "", name)
    if prefix not in prefixes:
        raise file.error(f"the prefix {prefix}: is not declared", "Declare it at the top of the file.", line)
    return prefixes[prefix] + local_name


def _parse_xml(file: InputFile, report: Report) -> Iterator[OwlExpression]:
    """Yield an `Ontology` expression with the IRI of an OWL/XML `file`, then its axioms."""
    prefixes, base = dict(STANDARD_PREFIXES), ""

    def resolve_iri(iri: str) -> str:
        # The OWL API strips the base as a string prefix, so a base that ends in # or / is concatenated.
        try:
            return iri if ":" in iri else base + iri if base.endswith(("#", "/")) else urljoin(base, iri)
        except ValueError as error:
            problem = f"the IRI {iri!r} cannot be resolved against the base {base!r} ({error})"
            raise file.error(problem, "Fix the IRI or the base.") from None

    def parse_element(element: Element, depth: int = 0) -> _Argument:
        name, text, line = get_local_name(element), element.text or "", element.sourceline
        if depth > MAX_NESTING_DEPTH:
            problem = f"this expression is nested too deeply (over {MAX_NESTING_DEPTH} levels)"
            raise file.error(problem, WRONG_FILE_REMEDY, line)
        if name == "Literal":
            return OwlLiteral(text, element.get(f"{_XML_NAMESPACE}lang", "").lower())
        if name == "AnonymousIndividual":
            return f"_:{element.get('nodeID')}"
        if (curie := text.strip() if name == "AbbreviatedIRI" else element.get("abbreviatedIRI")) is not None:
            return _expand_prefixed_name(curie, prefixes, file, line)
        if (iri := text.strip() if name == "IRI" else element.get("IRI")) is not None:
            return resolve_iri(iri)
        children = [child for child in element if get_local_name(child) != "Annotation"]
        arguments = [parse_element(child, depth + 1) for child in children]
        if name == "Declaration":
            arguments = [
                OwlExpression(get_local_name(child), [argument], line)
                for child, argument in zip(children, arguments, strict=True)
            ]
        first_argument = text.strip() if name == "Import" else element.get("cardinality")
        return OwlExpression(name, [first_argument, *arguments] if first_argument else arguments, line)

    for element in iter_root_children(file, report):
        if not base:
            root = element.getparent()
            base = validate_prefix_iri(root.get(f"{_XML_NAMESPACE}base") or root.get("ontologyIRI") or "#")
            yield OwlExpression("Ontology", [*filter(None, [root.get("ontologyIRI")])], root.sourceline)
        if get_local_name(element) == "Prefix":
            prefixes[element.get("name", "")] = validate_prefix_iri(element.get("IRI", ""))
        elif isinstance(axiom := parse_element(element), OwlExpression):
            yield axiom


class _RdfMapper:
    """Accumulates the RDF triples of axioms in `rows`."""

    def __init__(self) -> None:
        self.rows: list[TripleRow] = []
        self._blank_ids = (f"_: {index}" for index in count())

    def add_axiom(self, axiom: OwlExpression) -> bool:
        """Add the triples of `axiom`. Return False if its type or its arguments are not supported."""
        match axiom.name, axiom.arguments:
            case "Ontology", arguments:
                self._add_triples(
                    arguments[0] if arguments else next(self._blank_ids), "rdf:type", "owl:Ontology"
                )
            case "Import", [str(iri)]:
                self._add_triples(next(self._blank_ids), "owl:imports", iri)
            case "Declaration", [OwlExpression(entity_type, [str(iri)])]:
                self._add_triples(iri, "rdf:type", _DECLARATION_TYPES.get(entity_type, f"owl:{entity_type}"))
            case name, [str(iri)] if name in _CHARACTERISTICS:
                self._add_triples(iri, "rdf:type", "owl:" + name.replace("Object", ""))
            case name, [first, second] if name in _BINARY_AXIOMS:
                self._add_triples(first, _BINARY_AXIOMS[name], second)
            case name, [_, _, *_] as arguments if name in _EQUIVALENCE_AXIOMS:
                iris = [argument for argument in arguments if isinstance(argument, str)]
                expressions = [argument for argument in arguments if not isinstance(argument, str)]
                for pair in [*pairwise(iris or expressions), *((a, b) for a in iris for b in expressions)]:
                    self._add_triples(pair[0], _EQUIVALENCE_AXIOMS[name], pair[1])
            case name, [str(predicate), subject, value] if name in _ASSERTIONS:
                self._add_triples(subject, predicate, value)
                if name == "AnnotationAssertion" and isinstance(value, str):
                    self._add_triples(predicate, "rdf:type", "owl:AnnotationProperty")
            case "ObjectPropertyAssertion", [
                OwlExpression("ObjectInverseOf", [str(predicate)]),
                value,
                subject,
            ]:
                self._add_triples(subject, predicate, value)
            case "ClassAssertion", [class_expression, individual]:
                self._add_triples(individual, "rdf:type", class_expression)
            case "NegativeObjectPropertyAssertion", [predicate, subject, value]:
                self._add_blank_node(
                    sourceIndividual=subject, assertionProperty=predicate, targetIndividual=value
                )
            case "DisjointClasses", members:
                self._add_triples(node := next(self._blank_ids), "rdf:type", "owl:AllDisjointClasses")
                self._add_triples(node, "owl:members", *members)
            case "DisjointUnion", [union, *members]:
                self._add_triples(union, "owl:disjointUnionOf", *members)
            case _:
                self._add_property_axiom(axiom)
                return False
        return True

    def _add_property_axiom(self, axiom: OwlExpression) -> None:
        """Add the `LOGIC_ONLY` triples of `axiom`, if it relates properties to each other."""
        match axiom.name, axiom.arguments:
            case "SubObjectPropertyOf", [OwlExpression("ObjectPropertyChain", members), str(superproperty)]:
                chain = [self._to_node(member) for member in members]
                self.rows += build_chain_triples(next(self._blank_ids), chain, superproperty)
            case "SubObjectPropertyOf", [str(subproperty), str(superproperty)]:
                self._add_triples(subproperty, LOGIC_ONLY + "rdfs:subPropertyOf", superproperty)
            case "EquivalentObjectProperties", [first, *others]:
                self._add_triples(first, LOGIC_ONLY + "owl:equivalentProperty", *others)

    def _add_triples(self, subject: _Argument, predicate: str, *values: _Argument) -> None:
        node = self._to_node(subject)
        for value in values:
            text, language = value if isinstance(value, OwlLiteral) else (self._to_node(value), None)
            self.rows.append((node, predicate, text, language))

    def _add_blank_node(self, **properties: _Argument) -> str:
        """Create a blank node with `properties`, named in the `owl:` namespace, and return its id."""
        node = next(self._blank_ids)
        for name, value in properties.items():
            self._add_triples(node, f"owl:{name}", value)
        return node

    def _to_node(self, argument: _Argument) -> str:
        """Return an IRI, or a blank node for an expression. An unsupported expression gets no triples."""
        match argument:
            case str():
                return argument
            case OwlExpression(name, [relation, filler]) if name in _EXISTENTIALS:
                return self._add_blank_node(onProperty=relation, someValuesFrom=filler)
            case OwlExpression(
                "ObjectMinCardinality" | "ObjectExactCardinality", [str(minimum), relation, filler]
            ):
                return self._add_blank_node(
                    onProperty=relation, onClass=filler, minQualifiedCardinality=OwlLiteral(minimum, "")
                )
            case OwlExpression(name, members) if name in _CONNECTIVES:
                self._add_triples(node := self._add_blank_node(), _CONNECTIVES[name], *members)
                return node
        return self._add_blank_node()
