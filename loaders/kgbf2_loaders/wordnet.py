"""Loaders for Princeton WordNet's database files, as specified in wndb(5WN), and for WN-LMF 1.0 to 1.4.

Both produce synset entities with the Global WordNet Association's relations. The RDF loader reads OntoLex
wordnets with the same functions.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import polars as pl

from kgbf2.graph.combine import to_exact_synonyms
from kgbf2.graph.schema import ENTITIES, FACTS, RELATIONS, Tables
from kgbf2.reading.delimited import reject_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2.reading.xml import Element, get_local_name, get_root_name, iter_elements
from kgbf2_loaders.languages import IS_ACCEPTED_LANGUAGE, LANGUAGE_RANK, rank_languages

_PARTS_OF_SPEECH = {"n": "noun", "v": "verb", "a": "adjective", "s": "adjective", "r": "adverb"}

_HIERARCHIES = {"hypernym": "hyponym", "instance_hypernym": "instance_hyponym", "holo_part": "mero_part"}
_INVERSE_PAIRS = {
    **_HIERARCHIES,
    **{f"holo_{kind}": f"mero_{kind}" for kind in ("member", "substance", "location", "portion")},
    **{
        role: f"involved_{role}"
        for role in ("agent", "patient", "result", "instrument", "location", "direction")
    },
    **{f"{end}_direction": f"involved_{end}_direction" for end in ("source", "target")},
    **{
        f"co_{first}_{second}": f"co_{second}_{first}"
        for first, second in combinations(("agent", "patient", "result", "instrument"), 2)
    },
    **{f"{kind}_aspect_ip": f"{kind}_aspect_pi" for kind in ("simple", "secondary")},
    **{kind: f"has_{kind}" for kind in ("augmentative", "metaphor", "metonym")},
    **{
        kind: f"has_{kind}"
        for kind in ("domain_topic", "domain_region", "feminine", "masculine", "young", "diminutive")
    },
    "holonym": "meronym",
    "exemplifies": "is_exemplified_by",
    "entails": "is_entailed_by",
    "causes": "is_caused_by",
    "subevent": "is_subevent_of",
    "be_in_state": "state_of",
    "in_manner": "manner_of",
    "restricts": "restricted_by",
    "classifies": "classified_by",
    "role": "involved",
}
_INVERSES = _INVERSE_PAIRS | {second: first for first, second in _INVERSE_PAIRS.items()}
_SYMMETRIC_RELATIONS = (
    "antonym",
    "similar",
    "derivation",
    "attribute",
    "eq_synonym",
    "ir_synonym",
    "co_role",
    "anto_gradable",
    "anto_simple",
    "anto_converse",
)

_POS_LETTERS = {"noun": "n", "verb": "v", "adj": "a", "adv": "r"}
_RELATION_BY_POINTER = {
    "@": "hypernym",
    "~": "hyponym",
    "@i": "instance_hypernym",
    "~i": "instance_hyponym",
    "#m": "holo_member",
    "%m": "mero_member",
    "#s": "holo_substance",
    "%s": "mero_substance",
    "#p": "holo_part",
    "%p": "mero_part",
    ";c": "domain_topic",
    "-c": "has_domain_topic",
    ";r": "domain_region",
    "-r": "has_domain_region",
    ";u": "exemplifies",
    "-u": "is_exemplified_by",
    "!": "antonym",
    "=": "attribute",
    "+": "derivation",
    "*": "entails",
    ">": "causes",
    "^": "also",
    "&": "similar",
    "$": "similar",
    "<": "participle",
    "\\": "pertainym",
}
_LEXICOGRAPHER_FILES = """
    adj.all adj.pert adv.all noun.Tops noun.act noun.animal noun.artifact noun.attribute noun.body
    noun.cognition noun.communication noun.event noun.feeling noun.food noun.group noun.location noun.motive
    noun.object noun.person noun.phenomenon noun.plant noun.possession noun.process noun.quantity
    noun.relation noun.shape noun.state noun.substance noun.time verb.body verb.change verb.cognition
    verb.communication verb.competition verb.consumption verb.contact verb.creation verb.emotion verb.motion
    verb.perception verb.possession verb.social verb.stative verb.weather adj.ppl
""".split()  # noqa: SIM905
_POINTER_PATTERN = r" [^\s|]+ [0-9]{8} [nvasr] [0-9a-f]{4}"
_DATA_RECORD = (
    r"^[0-9]{8} [0-9]{2} [nvasr] [0-9a-f]{2}(?: [^\s|]+ [0-9a-f])+ [0-9]{3}"
    rf"(?:{_POINTER_PATTERN})*[ +\w]*\|"
)
_INDEX_RECORD = r"^[^\s|]+ [nvar] [0-9]{1,4} [0-9]+ [^|]*[0-9]{8} *$"
_CORRUPTION_REMEDY = "The file is truncated, corrupt or from another release: copy the whole directory again."
_FIELDS = pl.col("fields").list

_ENTRY_TAGS, _SYNSET_TAGS = ("LexicalEntry", "ExternalLexicalEntry"), ("Synset", "ExternalSynset")


def add_lemmas_and_glosses(
    synsets: pl.DataFrame,
    lemmas: pl.DataFrame,
    glosses: pl.DataFrame,
    languages: Sequence[str],
    report: Report,
) -> pl.DataFrame:
    """Add `lemmas` and `description` columns to `synsets`.

    `lemmas` and `glosses` have `id`, `text` and `language`. Text outside `languages` is only a fallback.
    """
    is_usable = IS_ACCEPTED_LANGUAGE | (LANGUAGE_RANK.min().over("id") == LANGUAGE_RANK)
    names, glosses = (rank_languages(rows, languages).filter(is_usable) for rows in (lemmas, glosses))
    report.skip("lemmas in other languages", len(lemmas) - len(names))
    sorted_texts = pl.col("text").sort_by(LANGUAGE_RANK, maintain_order=True)
    return synsets.join(names.group_by("id").agg(lemmas=sorted_texts), "id", "left").join(
        glosses.group_by("id").agg(description=sorted_texts.first()), "id", "left"
    )


def build_wordnet_tables(synsets: pl.DataFrame, links: pl.DataFrame, report: Report) -> Tables:
    """Build a wordnet's tables.

    `synsets` has `lemmas`, in order of preference, and any `ENTITIES` columns. `links` has synset triples.
    """
    lemmas = pl.col("lemmas").list.unique(maintain_order=True)
    entities = synsets.lazy().with_columns(
        label=lemmas.list.first(),
        synonyms=to_exact_synonyms(lemmas.list.slice(1)),
    )
    facts = links.filter(pl.col("head") != pl.col("tail"))
    report.read.update(synsets=len(synsets), links=len(links))
    report.skip("links between two words of one synset", len(links) - len(facts))

    id, used_relations = pl.col("id"), facts["relation"].unique()
    relations = pl.LazyFrame({"id": used_relations}).with_columns(
        # Declare an inverse only if the wordnet uses it, to avoid creating an empty relation.
        inverse=id.replace_strict({a: b for a, b in _INVERSES.items() if b in used_relations}, default=None),
        symmetric=id.is_in(_SYMMETRIC_RELATIONS),
        transitive=id.is_in(["hypernym", "hyponym"]),
        acyclic=id.is_in([*_HIERARCHIES, *_HIERARCHIES.values()]),
    )
    return Tables(
        entities=ENTITIES.conform_frame(entities.drop("lemmas")),
        relations=RELATIONS.conform_frame(relations),
        facts=FACTS.conform_frame(facts.lazy()),
    )


def _detect_database(file: InputFile) -> Match:
    return Match.SPECIAL if re.fullmatch(r"(data|index)\.(noun|verb|adj|adv)", file.name) else Match.NO


def _read_database(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    """Read the synsets and pointers of `files`: a `data.*` and an `index.*` file per part of speech."""
    files_by_name = {file.name: file for file in files}
    if duplicate := next((file for file in files if files_by_name[file.name] != file), None):
        raise duplicate.error("the directory contains more than one WordNet", "Ingest one of them.")
    frames = []
    for pos in sorted({file.suffix[1:] for file in files}):
        data, index = files_by_name.get(f"data.{pos}"), files_by_name.get(f"index.{pos}")
        if not (data and index and pos in _POS_LETTERS):
            raise (data or index or files[0]).error(
                f"WordNet needs both data.{pos} and index.{pos}", "Ingest the directory that contains them."
            )
        frames.append(_read_synsets(data, index, _POS_LETTERS[pos]))
    synsets = pl.concat(frames)

    # Each pointer has four fields: symbol, target offset, part of speech and word indices.
    pointers = synsets.select("id", "pointers").explode("pointers").drop_nulls()
    head, fields = pointers["id"].gather_every(4), pointers["pointers"]
    symbol, offset, pos_letter = (fields.gather_every(4, offset=position) for position in range(3))
    target = offset + "-" + pos_letter.replace("s", "a")
    links = pl.DataFrame(
        {
            "head": head,
            "relation": symbol.replace(_RELATION_BY_POINTER),
            "tail": target.replace_strict(synsets["key"], synsets["id"], default=None),
        }
    )
    report.skip("pointers to synsets that are not in the folder", links["tail"].null_count())
    entities = synsets.select("id", "lemmas", "description", "types", xrefs=pl.concat_list("key"))
    yield build_wordnet_tables(entities, links.drop_nulls(), report)


def _read_synsets(data: InputFile, index: InputFile, pos_letter: str) -> pl.DataFrame:
    """Parse the synsets of `data`, with ids such as `dog.n.01` from the sense numbers in `index`."""
    word_field_count = _FIELDS.get(3).str.to_integer(base=16) * 2
    lemma = pl.element().str.replace(r"\((a|p|ip)\)$", "")
    pointer_count = _FIELDS.get(word_field_count + 4, null_on_oob=True).str.extract("^[0-9]{3}$", 0)
    has_valid_counts = _FIELDS.join(" ").str.count_matches(_POINTER_PATTERN) == pointer_count.cast(pl.Int64)
    synsets = _read_records(data, _DATA_RECORD, has_valid_counts).select(
        key=_FIELDS.first() + f"-{pos_letter}",
        synset_type=_FIELDS.get(2),
        lexicographer_file=_FIELDS.get(1).cast(pl.Int32),
        lemmas=_FIELDS.slice(4, word_field_count).list.gather_every(2).list.eval(lemma),
        pointers=_FIELDS.slice(word_field_count + 5, _FIELDS.get(word_field_count + 4).cast(pl.Int64) * 4),
        description=pl.col("text").str.splitn("|", 2).struct[1].str.strip_chars(),
        word=_FIELDS.get(4).str.replace(r"\((a|p|ip)\)$", "").str.to_lowercase(),
    )
    if len(duplicates := synsets.filter(pl.col("key").is_duplicated())):
        raise data.error(f"the synset {duplicates['key'][0]} is defined twice", _CORRUPTION_REMEDY)
    sense_count = _FIELDS.get(2).cast(pl.Int64)
    senses = (
        _read_records(index, _INDEX_RECORD, sense_count.is_between(1, _FIELDS.len()))
        .select(word=_FIELDS.first(), key=_FIELDS.tail(sense_count), sense=pl.int_ranges(1, sense_count + 1))
        .explode("key", "sense")
        .with_columns(pl.col("key") + f"-{pos_letter}")
        .unique(["word", "key"], keep="first")
    )
    if len(missing := senses.join(synsets, "key", "anti")):
        raise data.error(f"the synset {missing['key'].min()!s} is missing", _CORRUPTION_REMEDY)
    synsets = synsets.join(senses, ["word", "key"], "left")
    if len(missing := synsets.filter(pl.col("sense").is_null())):
        raise index.error(f"the word {missing['word'].min()!r} is missing", _CORRUPTION_REMEDY)
    return synsets.with_columns(
        pl.col("lemmas").list.eval(pl.element().str.replace_all("_", " ")),
        id=pl.format("{}.{}.{}", "word", "synset_type", pl.col("sense").cast(pl.String).str.zfill(2)),
        types=pl.concat_list(
            pl.col("synset_type").replace(_PARTS_OF_SPEECH),
            pl.col("lexicographer_file").replace_strict(dict(enumerate(_LEXICOGRAPHER_FILES)), default=None),
        ).list.drop_nulls(),
    )


def _read_records(file: InputFile, pattern: str, has_valid_counts: pl.Expr) -> pl.DataFrame:
    """Return the `text`, `line` and `fields` of each record. License lines, which are indented, are skipped.

    Each record must match `pattern` and satisfy `has_valid_counts`.
    """
    text = pl.col("text")
    lines = pl.DataFrame({"text": file.text().split("\n")}).with_row_index("line", 1)
    lines = lines.filter(text.str.contains(r"^\S"))
    problem = "this is not a WordNet record"
    reject_rows(file, lines, ~text.str.contains(pattern), problem, _CORRUPTION_REMEDY)
    lines = lines.with_columns(fields=text.str.splitn("|", 2).struct[0].str.strip_chars_end().str.split(" "))
    reject_rows(file, lines, ~has_valid_counts.fill_null(False), problem, _CORRUPTION_REMEDY)
    return lines


def _detect_lmf(file: InputFile) -> Match:
    return Match.CERTAIN if get_root_name(file) == "LexicalResource" else Match.NO


@dataclass
class _LexiconBuilder:
    """Accumulates the entries and synsets of WN-LMF files."""

    synsets: list[tuple[str, list[str], list[str]]] = field(default_factory=list)
    """Id, types and xrefs."""
    lemmas: list[tuple[str, str, str, str, str]] = field(default_factory=list)
    """Synset, text, language, sense and entry."""
    glosses: list[tuple[str, str, str]] = field(default_factory=list)
    links: list[tuple[str, str, str]] = field(default_factory=list)
    synset_by_sense: dict[str, str] = field(default_factory=dict)
    member_indices: dict[tuple[str, str], int] = field(default_factory=dict)
    """For each (synset, sense or entry), its index in the synset's `members` attribute."""

    def add_entry(self, entry: Element, language: str) -> None:
        lemma = entry.find("{*}Lemma")
        for sense in entry.iterchildren("{*}Sense", "{*}ExternalSense"):
            id = sense.attrib["id"]
            if get_local_name(sense) == "Sense":
                self.synset_by_sense[id] = synset = sense.attrib["synset"]
                if lemma is not None:
                    self.lemmas.append((synset, lemma.attrib["writtenForm"], language, id, entry.get("id")))
            self._add_links(id, sense)

    def add_synset(self, synset: Element, language: str) -> None:
        id, pos_letter, ili = synset.attrib["id"], synset.get("partOfSpeech"), synset.get("ili")
        topics = [value for name, value in synset.items() if name == "lexfile" or name.endswith("}subject")]
        types = [_PARTS_OF_SPEECH[pos_letter], *topics] if pos_letter in _PARTS_OF_SPEECH else topics
        self.synsets.append((id, types, [f"ili:{ili}"] if ili and ili != "in" else []))
        self.member_indices.update(
            {(id, member): index for index, member in enumerate(synset.get("members", "").split())}
        )
        for gloss in synset.iterchildren("{*}Definition"):
            self.glosses.append((id, " ".join((gloss.text or "").split()), gloss.get("language", language)))
        self._add_links(id, synset)

    def _add_links(self, id: str, element: Element) -> None:
        for link in element.iterchildren("{*}SenseRelation", "{*}SynsetRelation"):
            subtypes = [value for name, value in link.items() if name.endswith("}type")]
            relation = link.attrib["relType"]
            self.links.append(
                (id, subtypes[0] if relation == "other" and subtypes else relation, link.attrib["target"])
            )


def _read_lmf(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    """Read the synsets and relations of `files`, with lemmas and glosses in `options.languages`."""
    builder = _LexiconBuilder()
    for file in files:
        _read_lmf_file(builder, file, report)

    def get_member_index(lemma: tuple[str, str, str, str, str]) -> float:
        synset, _, _, sense, entry = lemma
        return builder.member_indices.get(
            (synset, sense), builder.member_indices.get((synset, entry), float("inf"))
        )

    text_schema = dict.fromkeys(("id", "text", "language"), pl.String)
    lemmas = pl.DataFrame(
        [lemma[:3] for lemma in sorted(builder.lemmas, key=get_member_index)], text_schema, orient="row"
    )
    schema = pl.Schema({"id": pl.String(), "types": pl.List(pl.String), "xrefs": pl.List(pl.String)})
    synsets = pl.DataFrame(builder.synsets, schema, orient="row")
    external_synsets = lemmas.select("id").unique().join(synsets, "id", "anti")
    synsets = pl.concat([synsets, external_synsets], how="diagonal")

    # A link to a synset in another source is retained by id. A link to an external sense cannot be resolved.
    synset_ids = {id: id for id in synsets["id"]} | builder.synset_by_sense
    links = [
        (synset_ids[head], relation, synset_ids.get(tail, tail))
        for head, relation, tail in builder.links
        if head in synset_ids and (tail in synset_ids or head not in builder.synset_by_sense)
    ]
    report.skip("links to senses that are in another file", len(builder.links) - len(links))
    glosses = pl.DataFrame(builder.glosses, text_schema, orient="row")
    triples = pl.DataFrame(links, dict.fromkeys(("head", "relation", "tail"), pl.String), orient="row")
    synsets = add_lemmas_and_glosses(synsets, lemmas, glosses, options.languages, report)
    yield build_wordnet_tables(synsets, triples, report)


def _read_lmf_file(builder: _LexiconBuilder, file: InputFile, report: Report) -> None:
    for element in iter_elements(file, *_ENTRY_TAGS, *_SYNSET_TAGS, report=report):
        add_element = builder.add_entry if get_local_name(element) in _ENTRY_TAGS else builder.add_synset
        try:
            add_element(element, next(element.iterancestors(), element).get("language", ""))
        except KeyError as error:
            problem = f"an element of this {get_local_name(element)} lacks the attribute {error}"
            raise file.error(problem, "Add it: WN-LMF requires it.", element.sourceline) from None
        report.skip("examples and inflected forms", sum(1 for _ in element.iter("{*}Example", "{*}Form")))


LOADERS = (
    Loader("wn-lmf", "A wordnet in the Global WordNet Association's XML", _detect_lmf, _read_lmf),
    Loader("wordnet", "WordNet's database directory", _detect_database, _read_database, owns_folder=True),
)
