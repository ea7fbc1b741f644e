"""The words that distinguish relation names and column names from other cells."""

import re
from functools import lru_cache

from kgbf2.graph.curies import RELATION_NAMES

_MAX_NAME_LENGTH = 200


def _to_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_AUXILIARIES = _to_set("is has have had was were are can may not does ist hat est es tiene")
_PREPOSITIONS = _to_set("of by in to with for from on at as into than after before under about von de")
_VERBS = _to_set("""
    abut acquire act activate affect alleviate ameliorate antagonize associate attend augment author belong
    bind block border buy call catalyze cause cite complicate compose connect consist consult contain
    contraindicate contribute control convert cover create cure decrease degrade depend derive describe
    develop diagnose direct dislike disrupt downregulate drink eat employ enable encode enhance entail
    exacerbate exhibit express extend feed follow found govern hate help implement imply import improve
    include increase indicate induce influence inhibit interact invent involve join know lead like link live
    locate love make manage manufacture marry measure meet mention metabolize methylate modulate need occur
    oppose overlap own palliate participate perform phosphorylate play precede predispose prefer present
    prevent produce promote provide publish purchase rate reduce regulate relate relieve replace repress
    require resemble review sell speak star stimulate study suppress supply support surround target teach
    transport treat trigger trust ubiquitinate upregulate use visit watch win work write
""")
_INFLECTED_VERBS = _to_set("wrote won made bought sold ate knew met led taught") | {
    form
    for verb in _VERBS
    for form in (
        (f"{verb[:-1]}ies", f"{verb[:-1]}ied")
        if re.search("[^aeiou]y$", verb)
        else (f"{verb}es" if verb.endswith(("s", "ch", "sh")) else f"{verb}s", f"{verb.removesuffix('e')}ed")
    )
}
_RELATION_NOUNS = _to_set("""
    isa hypernym hyponym meronym holonym synonym antonym broader narrower subclassof partof sameas instanceof
    contraindication indication
""")
_ATTRIBUTE_NOUNS = _to_set("""
    activation address affiliation age alias area association binding birthplace brother capital category
    ceo child children citizenship city class colleague color colour continent country creator currency date
    daughter director dose employer enzyme ethnicity father founder friend gender genre height husband
    industry ingredient inhibition institution instrument interaction job label language length location mass
    member mother name nationality neighbor neighbour next occupation owner parent parents partner population
    pd pp price producer profession publisher religion repression role sex sibling sister size son spouse
    subclass symptom team title transporter type value weight wife writer year
""")
"""Nouns that name relations in some tables, and entities or columns in others."""
METADATA_WORDS = _to_set("""
    article author citation color colour comment comments confidence context created curator database dataset
    date datetime db description doc document doi evidence file href index key license line method note notes
    offset p page paper pmcid pmid pmids pos position prob probability provenance publication publications
    pubmed pvalue rank ref reference references remark remarks row score sentence source sources split status
    time timeset timestamp unnamed updated url value version year
""")
"""Words in the names of columns that describe a row, and hold neither a relation nor an endpoint."""
_COLUMN_WORDS = METADATA_WORDS | _to_set("""
    action capital continent manufacturer medication medicine mode region topic
    actor arg attribute category chemical child city class code col column company compound concept condition
    count country customer dest destination disease dst drug edge effect employee end entity field film from
    gene head id identifier item kind label link manager movie name node obj object organism organization
    origin parent pathway patient person phenotype pred predicate product property protein rating rel relation
    relationship species src start subj subject symbol symptom tail target term text title to type user verb
    vertex weight word
    art beziehung bis cible cibles destino entidad entité entität fuente gewicht kante knoten krankheit
    maladie medikament nach nom nombre objekt objet objeto oggetto onderwerp origem origen peso poids
    predicado predicato predikat prädikat prédicat quelle relacion relación relatie relazione relação soggetto
    subjekt sujeito sujet sujeto tipo typ von ziel
    объект отношение предикат связь субъект 主体 主語 主语 关系 头实体 实体 宾语 客体 尾实体
    目的語 谓语 述語 関係 관계 목적어 주어
""")
_RELATION_ID = re.compile(r"(?:RO|BFO)[:_]\d+$|^(?:rdfs?|owl|skos|biolink):[a-z]|^wdt:P\d|^/r/\w")
_GENERIC_RELATION = re.compile(r"(?:[rR]|rel|relation|pred)[_ ]?\d*|[a-z]+(?:[A-Z][a-z]+)+|(?:/[a-z_.]+){3,}")
_STANDARD_RELATIONS = frozenset(RELATION_NAMES.values())


@lru_cache(maxsize=1024)
def split_words(name: str) -> tuple[str, ...]:
    """Split `name` at punctuation, changes of case and digits, into lowercase words.

    >>> split_words("sourceID"), split_words("Node1 type"), split_words("Prädikat")
    (('source', 'id'), ('node', '1', 'type'), ('prädikat',))
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:_MAX_NAME_LENGTH])
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def is_relation_name(value: str) -> bool:
    """Return whether `value` is very unlikely to be anything but a relation, as `part_of` or `treats`."""
    if _RELATION_ID.search(value[:_MAX_NAME_LENGTH]):
        return True
    words = _split_local_name(value)
    if not 0 < len(words) <= 6 or not all(word.isalpha() for word in words):
        return False
    if len(words) > 1 and (words[0] in _AUXILIARIES or words[-1] in _PREPOSITIONS):
        return True
    verb = words[1] if len(words) > 1 and words[0].endswith("ly") else words[0]
    is_noun = words[-1] in _RELATION_NOUNS and len(words) <= 2
    return is_noun or (verb in _INFLECTED_VERBS and len(words) <= 2) or "_".join(words) in _STANDARD_RELATIONS


def can_be_relation_name(value: str) -> bool:
    """Return whether `value` is a relation name, or often is one, as `capital` or `birthPlace`."""
    words = _split_local_name(value)
    if is_relation_name(value) or _GENERIC_RELATION.fullmatch(value[:_MAX_NAME_LENGTH]):
        return True
    if not 0 < len(words) <= 4 or not all(word.isalpha() for word in words):
        return False
    is_verb = len(words) == 1 and (
        words[0] in _VERBS or words[0] in _AUXILIARIES or words[0] in _PREPOSITIONS
    )
    # With a capital letter, a noun such as `City` is more likely to be a type.
    is_noun = words[-1] in _ATTRIBUTE_NOUNS and (
        value.islower() or (len(words) == 1 and words[0] not in _COLUMN_WORDS)
    )
    return is_verb or is_noun or "of" in words[1:-1]


def is_standard_relation(name: str) -> bool:
    """Return whether the column `name` is the name of a relation of the Relation Ontology, as `part of`."""
    return len(words := split_words(name)) > 1 and "_".join(words) in _STANDARD_RELATIONS


def is_column_name(value: str) -> bool:
    """Return whether `value` is a typical column name, as `Drug`, `gene_id` or `Subjekt`."""
    words = split_words(value)
    if len(words) > 1 and words[-1] in ("id", "name", "type", "label", "code") and "".join(words).isalpha():
        return True
    if len(words) > 1 and words[-1] in ("1", "2", "a", "b"):
        words = words[:-1]
    return 0 < len(words) <= 3 and all(word in _COLUMN_WORDS and len(word) > 1 for word in words)


def _split_local_name(value: str) -> tuple[str, ...]:
    """Return the words of `value` without its IRI namespace or CURIE prefix."""
    return split_words(re.split("[/#:]", value[-_MAX_NAME_LENGTH:].rstrip(">"))[-1])
