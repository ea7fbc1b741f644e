"""Loader for the UMLS Metathesaurus: MRCONSO, MRREL, MRSTY and MRDEF."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.errors import UnknownNameError
from kgbf2.graph.combine import to_exact_synonyms
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.schema import CITED_LABEL_RANK, IS_A, PRIMARY_LABEL_RANK, RELATIONS, Tables
from kgbf2.reading.delimited import filter_rows, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2_loaders.biomedical.rrf import detect_rrf_table, read_rrf_rows

_TABLES = ("mrconso", "mrrel", "mrsty", "mrdef")
_MRCONSO_COLUMNS = {
    **{"CUI": 0, "LAT": 1, "TS": 2, "STT": 4, "ISPREF": 6},
    **{"vocabulary": 11, "TTY": 12, "CODE": 13, "STR": 14, "suppress": 16},
}
_MRREL_COLUMNS = {
    "CUI1": 0,
    "AUI1": 1,
    "REL": 3,
    "CUI2": 4,
    "AUI2": 5,
    "RELA": 7,
    "vocabulary": 10,
    "suppress": 14,
}
_MRSTY_COLUMNS = {"CUI": 0, "TUI": 1, "label": 3}
_MRDEF_COLUMNS = {"CUI": 0, "vocabulary": 4, "description": 5, "suppress": 6}

_LANGUAGE_CODES = """
    ar ARA  cs CZE  da DAN  de GER  el GRE  en ENG  es SPA  et EST  eu BAQ  fi FIN  fr FRE  he HEB  hr SCR
    hu HUN  is ISL  it ITA  ja JPN  ko KOR  lt LIT  lv LAV  nl DUT  no NOR  pl POL  pt POR  ru RUS  sv SWE
    tr TUR  uk UKR  zh CHI
"""
_LAT_BY_ISO_CODE = dict(re.findall(r"(\w+) (\w+)", _LANGUAGE_CODES))
_PREFIX_BY_VOCABULARY = {"NCI": "NCIT", "NCBI": "NCBITaxon", "SCTSPA": "SNOMEDCT"}
_MAIN_TERM_TYPES = ["MH", "NM", "TQ", "PT", "SCN"]

# The relation from CUI2 to CUI1, used if RELA is empty.
_RELATION_BY_REL = {
    "CHD": "child_of",
    "PAR": "parent_of",
    "RN": "narrower_than",
    "RB": "broader_than",
    "AQ": "allowed_qualifier_of",
    "QB": "has_allowed_qualifier",
    "SIB": "sibling_of",
    "SY": "synonymous_with",
    "RQ": "possibly_synonymous_with",
    "RL": "similar_to",
    "RO": "related_to",
    "RU": "related_to",
}
_NON_LINK_RELS = ["XR", "DEL"]
_KNOWN_INVERSES = {
    IS_A: "inverse_isa",
    **{_RELATION_BY_REL[a]: _RELATION_BY_REL[b] for a, b in (("CHD", "PAR"), ("RN", "RB"), ("AQ", "QB"))},
    **{_RELATION_BY_REL[rel]: _RELATION_BY_REL[rel] for rel in ("SIB", "SY", "RQ", "RL", "RO")},
}
_ACYCLIC_RELATIONS = [IS_A, "child_of", "narrower_than"]
_SAMPLE_SIZE = 200
"""The number of atom pairs per relation from which inverses are inferred."""


def _detect_umls(file: InputFile) -> Match:
    return Match.SPECIAL if detect_rrf_table(file) in _TABLES else Match.NO


def _read_umls(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    files_by_table = defaultdict(list)
    for file in files:
        if (table := detect_rrf_table(file)) not in _TABLES:
            raise file.error("it is not MRCONSO, MRREL, MRSTY or MRDEF", "Check the file and its --format.")
        files_by_table[table].append(file)
    id_batches = [pl.Series(dtype=pl.String)]
    for batch in _read_concepts(files_by_table["mrconso"], options, report):
        id_batches.append(batch.entities.select("id").collect()["id"])
        yield batch
    if files_by_table["mrrel"]:
        yield from _read_relationships(files_by_table["mrrel"], options, report)
    # Types and definitions must not reintroduce the concepts that a filter excluded.
    concept_ids = pl.concat(id_batches) if files_by_table["mrconso"] else None
    if files_by_table["mrsty"]:
        yield from _read_semantic_types(files_by_table["mrsty"], concept_ids, report)
    if files_by_table["mrdef"]:
        yield _read_definitions(files_by_table["mrdef"], concept_ids, options, report)


def _to_concept_id(column: str) -> pl.Expr:
    return "UMLS:" + pl.col(column)


def _apply_filters(rows: pl.DataFrame, noun: str, options: IngestOptions, report: Report) -> pl.DataFrame:
    """Filter `rows` by `options.vocabularies` and `options.keep_suppressed`. `noun` is for `report`."""
    if options.vocabularies:
        requested = [name.upper() for name in options.vocabularies]
        is_requested = pl.col("vocabulary").str.to_uppercase().is_in(requested)
        rows = filter_rows(rows, is_requested, report, f"{noun} from other vocabularies")
    if not options.keep_suppressed:
        is_current = pl.col("suppress").fill_null("N") == "N"
        rows = filter_rows(rows, is_current, report, f"{noun} marked suppressible or obsolete")
    return rows


def _read_concepts(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Tables]:
    """Yield MRCONSO's concepts with their labels, synonyms and xrefs, then the merges if `options.merge`."""
    languages = [
        _LAT_BY_ISO_CODE.get(code.lower().partition("-")[0], code.upper()) for code in options.languages
    ]
    language_rank = pl.col("LAT").replace_strict(
        {code: languages.index(code) for code in languages}, default=None
    )
    # Within a language, prefer the preferred term (TS), then its preferred form (STT), then atom (ISPREF).
    atom_rank = (
        4 * pl.col("TS").ne_missing("P")
        + 2 * pl.col("STT").ne_missing("PF")
        + pl.col("ISPREF").ne_missing("Y")
    )
    vocabularies, code_batches = set[str](), []
    for file in files:
        for rows in read_rrf_rows(file, _MRCONSO_COLUMNS, report):
            require_values(file, rows, "vocabulary")
            vocabularies.update(rows["vocabulary"].unique().str.to_uppercase())
            rows = _apply_filters(rows, "names", options, report)
            rows = filter_rows(rows, language_rank.is_not_null(), report, "names in other languages")
            rows = rows.with_columns(
                id=_to_concept_id("CUI"),
                rank=PRIMARY_LABEL_RANK + 8 * language_rank + atom_rank,
                code=_get_source_codes(rows),
            )
            concepts = (
                rows.sort("rank", "STR")
                .group_by("id")
                .agg(
                    pl.col("rank").first(),
                    names=pl.col("STR").drop_nulls().unique(maintain_order=True),
                    xrefs=pl.col("code").drop_nulls().unique(),
                )
            )
            label, synonyms = pl.col("names").list.first(), to_exact_synonyms(pl.col("names").list.slice(1))
            yield Tables(
                entities=concepts.lazy().select("id", "rank", "xrefs", label=label, synonyms=synonyms)
            )
            if options.merge:
                is_main_term = pl.col("TTY").is_in(_MAIN_TERM_TYPES)
                codes = rows.select("code", into="id", is_main_term=is_main_term)
                code_batches.append(codes.drop_nulls("code").unique())
    for name in options.vocabularies:
        if files and name.upper() not in vocabularies:
            raise UnknownNameError.among("vocabulary", name, sorted(vocabularies))
    if code_batches:
        yield Tables(merges=_build_merges(pl.concat(code_batches), report))


def _get_source_codes(rows: pl.DataFrame) -> pl.Series:
    """Return each MRCONSO row's code in its source vocabulary, as a CURIE."""
    code = pl.col("CODE")
    # A translation, such as MDRFRE or LNC-DE-AT, has the codes of its source.
    vocabulary = pl.col("vocabulary").str.replace(r"^(MDR|MSH)[A-Z]{3}$|^(LNC)-.+", "$1$2")
    prefixed = vocabulary.replace(_PREFIX_BY_VOCABULARY) + ":" + code
    curies = pl.when(code.str.contains("^[A-Z]+:")).then(code).when(code != "NOCODE").then(prefixed)
    return normalize_entity_ids(rows.select(curies).to_series())


def _build_merges(codes: pl.DataFrame, report: Report) -> pl.LazyFrame:
    """Map each code to one concept: if it has several, as MeSH headings do, the one with its main term."""
    is_main_term = pl.col("is_main_term")
    candidates = codes.filter(is_main_term | ~is_main_term.any().over("code")).select("code", "into").unique()
    unambiguous = candidates.filter(pl.col("code").is_unique())
    report.skip(
        "merges of codes that stand for several concepts", candidates["code"].n_unique() - len(unambiguous)
    )
    return unambiguous.lazy().select("into", id="code")


def _restrict_to_concepts(
    batches: list[pl.DataFrame], concept_ids: pl.Series | None, noun: str, report: Report
) -> pl.DataFrame:
    """Concatenate `batches`, add `id`, and keep the rows of `concept_ids` (all rows if it is None)."""
    rows = pl.concat(batches).with_columns(id=_to_concept_id("CUI"))
    if concept_ids is None:
        return rows
    is_known = pl.col("id").is_in(concept_ids.implode())
    return filter_rows(rows, is_known, report, f"{noun} of concepts that were not read")


def _read_semantic_types(
    files: Sequence[InputFile], concept_ids: pl.Series | None, report: Report
) -> Iterator[Tables]:
    """Yield the types of each concept from MRSTY, then the types themselves as entities."""
    batches = [rows for file in files for rows in read_rrf_rows(file, _MRSTY_COLUMNS, report)]
    rows = _restrict_to_concepts(batches, concept_ids, "types", report).lazy()
    rows = rows.with_columns(types="STY:" + pl.col("TUI"))
    yield Tables(entities=rows.group_by("id").agg(pl.col("types").drop_nulls()))
    yield Tables(entities=rows.select("label", id="types", rank=CITED_LABEL_RANK).drop_nulls("id").unique())


def _read_definitions(
    files: Sequence[InputFile], concept_ids: pl.Series | None, options: IngestOptions, report: Report
) -> Tables:
    """Return one MRDEF definition per concept: MeSH first, then NCI, and translations such as MSHSPA last."""
    batches = [
        _apply_filters(rows, "definitions", options, report)
        for file in files
        for rows in read_rrf_rows(file, _MRDEF_COLUMNS, report)
    ]
    vocabulary = pl.col("vocabulary")
    is_translation = vocabulary.str.contains(f"...(?:{'|'.join(_LAT_BY_ISO_CODE.values())})$")
    rows = _restrict_to_concepts(batches, concept_ids, "definitions", report)
    rows = rows.sort(vocabulary != "MSH", vocabulary != "NCI", is_translation, "description", nulls_last=True)
    rows = filter_rows(rows, pl.col("id").is_first_distinct(), report, "further definitions of a concept")
    return Tables(entities=rows.lazy().select("id", "description"))


def _read_relationships(
    files: Sequence[InputFile], options: IngestOptions, report: Report
) -> Iterator[Tables]:
    """Yield MRREL's facts, then its relations.

    A row is a fact from CUI2 to CUI1, and each fact appears once in each direction. A first pass infers the
    inverse pairs, so that the second can keep one relation of each pair.
    """
    inverses = _infer_inverses(_read_mrrel_rows(files, options, Report()))
    forward_names = {inverse: name for name, inverse in inverses.items() if name != inverse}
    symmetric_names = [name for name, inverse in inverses.items() if name == inverse]
    head, name, tail = _to_concept_id("CUI2"), pl.col("name"), _to_concept_id("CUI1")
    is_reversed = name.is_in(list(forward_names)) | (name.is_in(symmetric_names) & (head > tail))
    used_names = set[str]()
    for rows in _read_mrrel_rows(files, options, report):
        facts = rows.select(
            head=pl.when(is_reversed).then(tail).otherwise(head),
            relation=name.replace(forward_names),
            tail=pl.when(is_reversed).then(head).otherwise(tail),
        ).unique()
        used_names.update(facts["relation"].unique())
        yield Tables(facts=facts.lazy())
    names = sorted(used_names)
    yield Tables(
        relations=RELATIONS.from_columns(
            id=names,
            inverse=[None if name in symmetric_names else inverses.get(name) for name in names],
            symmetric=[name in symmetric_names for name in names],
            transitive=[name == IS_A for name in names],
            acyclic=[name in _ACYCLIC_RELATIONS for name in names],
        )
    )


def _read_mrrel_rows(
    files: Sequence[InputFile], options: IngestOptions, report: Report
) -> Iterator[pl.DataFrame]:
    """Yield batches of the MRREL rows that link two concepts, with the relation's `name` added."""
    name = pl.coalesce(
        pl.col("RELA").str.to_lowercase().replace("isa", IS_A), pl.col("REL").replace(_RELATION_BY_REL)
    )
    for file in files:
        for rows in read_rrf_rows(file, _MRREL_COLUMNS, report):
            require_values(file, rows, "CUI2", "REL")
            rows = _apply_filters(rows, "links", options, report)
            rows = filter_rows(
                rows, ~pl.col("REL").is_in(_NON_LINK_RELS), report, "rows that say there is no link"
            )
            rows = filter_rows(
                rows, pl.col("CUI1") != pl.col("CUI2"), report, "links between names of one concept"
            )
            yield rows.with_columns(name=name)


def _infer_inverses(batches: Iterator[pl.DataFrame]) -> dict[str, str]:
    """Map forward relations to their inverses, which MRREL does not declare.

    Two relations are inverses if over half of their sampled rows mirror each other. Pairs are matched
    greedily by that fraction, and then by the similarity of their names.
    """
    sample = _sample_atom_pairs(batches)
    row_counts = dict(sample.group_by("name").len().iter_rows())
    mirrored = sample.join(sample.with_columns(~pl.col("ascending")), ["pair", "ascending"])
    mirrored_fractions = {
        (first, second): count / max(row_counts[first], row_counts[second])
        for first, second, count in mirrored.group_by("name", "name_right").len().iter_rows()
        if first <= second
    }

    def get_sort_key(pair: tuple[str, str]) -> tuple[float, int, tuple[str, str]]:
        matching_letters = sum(a == b for a, b in zip(*map(_join_content_words, pair), strict=False))
        return -mirrored_fractions[pair], -matching_letters, pair

    inverses = dict(_KNOWN_INVERSES)
    matched = {*inverses, *inverses.values()}
    for pair in sorted(mirrored_fractions, key=get_sort_key):
        if mirrored_fractions[pair] > 0.5 and matched.isdisjoint(pair):
            forward, inverse = sorted(pair, key=lambda name: (_get_inverse_cues(name), name))
            inverses[forward] = inverse
            matched.update(pair)
    return inverses


def _sample_atom_pairs(batches: Iterator[pl.DataFrame]) -> pl.DataFrame:
    """Sample each relation's atom pairs with the lowest order-independent hashes.

    A relation and its inverse therefore sample the same pairs.
    """
    first, second = (pl.struct(c=f"CUI{n}", a=f"AUI{n}", v="vocabulary").hash() for n in (1, 2))
    is_sampled = pl.col("pair").rank("dense").over("name") <= _SAMPLE_SIZE
    sample = pl.DataFrame(schema={"name": pl.String, "pair": pl.UInt64, "ascending": pl.Boolean})
    for rows in batches:
        pairs = rows.select("name", pair=first ^ second, ascending=first < second)
        sample = pl.concat([sample, pairs]).unique().filter(is_sampled)
    return sample


def _get_inverse_cues(name: str) -> tuple[bool, bool]:
    """Return whether `name` has a strong and a weak sign of being the inverse relation of its pair."""
    return name.endswith("_by") or name.startswith("inverse_"), "has" in name.split("_")


def _join_content_words(name: str) -> str:
    return "".join(sorted(set(name.split("_")) - {"has", "of", "by", "be", "is"}))


UMLS = Loader(
    "umls",
    "The UMLS Metathesaurus: MRCONSO, MRREL, MRSTY and MRDEF",
    _detect_umls,
    _read_umls,
    owns_folder=True,
    is_companion=lambda file: detect_rrf_table(file) in ("mrsty", "mrdef"),
)
