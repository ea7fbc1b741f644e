"""Articles with mentions that are linked to concepts, and relations between them, as in PubTator and BioC."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from kgbf2.graph.schema import CITED_LABEL_RANK, ENTITIES, EVIDENCE, FACTS, TRIPLE, Tables
from kgbf2.reading.loader import Batch, Documents, IngestOptions, Report
from kgbf2_loaders.corpora.batches import group_by_length, to_text_frame

_NULL_CONCEPT_IDS = {"", "-", "-1", "None", "MESH:-1", "CUI-less"}
_PREFIX_BY_ID_PATTERN = {r"[CD](\d{6}|\d{9})": "MESH", r"C\d{7}": "UMLS", r"rs\d+": "dbSNP"}
_PREFIX_BY_TYPE_PATTERN = {  # For numeric ids.
    "gene|protein": "NCBIGene",
    "species|organism|taxon|strain|genus": "NCBITaxon",
    "disease|modifier|composite": "OMIM",
}
_DISEASE_MENTION_CLASSES = {"SpecificDisease", "DiseaseClass", "Modifier", "CompositeMention"}
"""The NCBI disease corpus's types, which describe a mention and not its concept."""
_VARIANT_TYPE = re.compile("mutation|variant|snp|acidchange|allele", re.IGNORECASE)
_SEQUENCE_CHANGE = re.compile(r"(?:tmVar:)?\w?\||HGVS:|[cgmnpr]\.")
"""Matches an id that names a change, such as `p|SUB|G|12|D`, which can occur in many genes."""
_GENE_PREFIX = "NCBIGene:"
_MAX_GENE_DISTANCE = 3
"""In characters, between the mentions in "KRAS G12D" or "KRAS (G12D)"."""
_MENTION_SCHEMA = {"document": pl.Int64, "start": pl.Int64, "end": pl.Int64, "entity": pl.String}


class _Mention(NamedTuple):
    start: int
    end: int
    entity: str
    type: str


@dataclass
class AnnotatedArticle:
    """An article whose `passages` are joined by newlines. Offsets refer to the joined `text`."""

    pmid: str
    passages: list[str]
    mentions: list[_Mention] = field(default_factory=list)
    relations: list[tuple[str, str, str]] = field(default_factory=list)
    """The head, the relation and the tail, with the ids as they are written."""
    concept_types: dict[str, str] = field(default_factory=dict)
    """The mention type of each raw concept id. Relation rows lack the types that numeric ids need."""
    is_annotated: bool = False

    @property
    def text(self) -> str:
        self.passages[:] = ["\n".join(self.passages)]  # Caches the result until a passage is appended.
        return self.passages[0]

    @property
    def id(self) -> str:
        return f"PMID:{self.pmid}" if self.pmid.isdigit() else self.pmid

    def add_mention(
        self, start: int, end: int, surface_form: str, mention_type: str, concept_ids: str, report: Report
    ) -> str | None:
        """Add a mention of each of `concept_ids`. Return a warning if its offsets do not match the text."""
        raw_ids = _split_concept_ids(concept_ids, mention_type)
        self.is_annotated |= bool(raw_ids)
        self.concept_types.update(dict.fromkeys(raw_ids, mention_type))
        if not raw_ids:
            report.skip("mentions with no concept id")
            return None
        warning, text = None, self.text[start:end]
        if text != surface_form and re.findall(r"\w+", text) != re.findall(r"\w+", surface_form):
            # Some tools write byte offsets instead of character offsets.
            offsets = [match.start() for match in re.finditer(re.escape(surface_form), self.text)]
            if not offsets:
                report.skip("mentions that are not in their text")
                return f"the text does not contain {surface_form!r}"
            warning = f"{surface_form!r} is not at offset {start}, so its nearest occurrence was used"
            start = min(offsets, key=lambda offset: abs(offset - start))
            end = start + len(surface_form)
        self.mentions += [_Mention(start, end, to_curie(id, mention_type), mention_type) for id in raw_ids]
        return warning


def convert_articles(
    articles: Iterable[AnnotatedArticle], options: IngestOptions, report: Report
) -> Iterator[Batch]:
    """Yield batches of documents and facts, then the concepts, labeled with their most frequent mention."""
    surface_form_counts, related_ids = Counter[tuple[str, str]](), set[str]()
    mention_types: dict[str, set[str]] = defaultdict(set)
    for batch in group_by_length(articles, lambda article: len(article.text)):
        rows = []
        relations: list[tuple[str, str, str, str]] = []
        for index, article in enumerate(batch):
            variant_ids, text = _assign_variants_to_genes(article), article.text
            relations += _resolve_relations(article, variant_ids, report)
            for start, end, entity, mention_type in article.mentions:
                rows.append((index, start, end, entity))
                surface_form_counts[entity, text[start:end]] += 1
                mention_types[entity].add(mention_type)
        mentions = pl.DataFrame(rows, _MENTION_SCHEMA, orient="row")
        texts = to_text_frame([(article.id, article.text) for article in batch])
        yield Documents(texts, mentions if any(article.is_annotated for article in batch) else None)

        if options.mentions_only:
            report.skip("relation rows, as only mentions were asked for", len(relations))
        elif relations:
            report.read["relation rows"] += len(relations)
            evidence = pl.DataFrame(relations, [*TRIPLE, "document"], orient="row").unique()
            related_ids.update(evidence["head"], evidence["tail"])
            facts = evidence.select(*TRIPLE, weight=1.0)
            yield Tables(
                facts=FACTS.conform_frame(facts.lazy()), evidence=EVIDENCE.conform_frame(evidence.lazy())
            )

    labels = {entity: text for (entity, text), _ in reversed(surface_form_counts.most_common())}
    entities = ENTITIES.from_columns(
        id=list(labels),
        label=list(labels.values()),
        types=[_to_entity_types(mention_types[entity]) for entity in labels],
        text_only=[entity not in related_ids for entity in labels],
    )
    yield Tables(entities=entities.with_columns(rank=CITED_LABEL_RANK))


@lru_cache(maxsize=1 << 16)
def to_curie(raw_id: str, mention_type: str) -> str:
    """Add a prefix to `raw_id`, inferred from its pattern, or from `mention_type` if it is numeric.

    >>> to_curie("D015738", "Chemical"), to_curie("C0001206", "T047"), to_curie("1017(Tax:9606)", "Gene")
    ('MESH:D015738', 'UMLS:C0001206', 'NCBIGene:1017')
    """
    if ";" in raw_id or raw_id.startswith("RS#:"):
        raw_id = _to_variant_id(raw_id)
    id = raw_id.partition("(Tax:")[0].removeprefix("*")
    if id.isdecimal():
        prefixes = (
            prefix
            for pattern, prefix in _PREFIX_BY_TYPE_PATTERN.items()
            if re.search(pattern, mention_type.lower())
        )
    else:
        prefixes = (prefix for pattern, prefix in _PREFIX_BY_ID_PATTERN.items() if re.fullmatch(pattern, id))
    return next((f"{prefix}:{id}" for prefix in prefixes), id)


def _to_variant_id(description: str) -> str:
    """Reduce tmVar's `description` to a change and its gene. One dbSNP id covers all changes at a position.

    >>> _to_variant_id("tmVar:p|SUB|G|12|D;HGVS:p.G12D;VariantGroup:0;CorrespondingGene:3845;RS#:121913529")
    'tmVar:p|SUB|G|12|D;CorrespondingGene:3845'
    >>> _to_variant_id("tmVar:rs671;VariantGroup:0;CorrespondingGene:217;RS#:671")
    'rs671'
    """
    parts = [part.strip() for part in description.split(";")]
    change = next(filter(_SEQUENCE_CHANGE.match, parts), None)
    gene, position = (
        next((part for part in parts if part.startswith(key)), None) for key in ("CorrespondingGene:", "RS#:")
    )
    if change:
        return ";".join(filter(None, [change, gene or position]))
    return position.replace("RS#:", "rs") if position else parts[0].removeprefix("tmVar:")


def _assign_variants_to_genes(article: AnnotatedArticle) -> dict[str, set[str]]:
    """Add a gene to the id of each variant in `article.mentions` that has none, and map old ids to new ids.

    That is the gene whose mention directly precedes the variant, here or consistently elsewhere in the
    article, or else the article's only gene.
    """
    variants = [
        (index, mention)
        for index, mention in enumerate(article.mentions)
        if _SEQUENCE_CHANGE.match(mention.entity) and ";" not in mention.entity
    ]
    if not variants:
        return {}
    genes = {end: entity for _, end, entity, _ in article.mentions if entity.startswith(_GENE_PREFIX)}
    all_genes = set(genes.values())
    adjacent_genes = {}
    genes_by_variant: dict[str, set[str]] = defaultdict(set)
    for index, (start, _, entity, _) in variants:
        adjacent_genes[index] = {
            genes[end] for end in range(start - _MAX_GENE_DISTANCE, start + 1) if end in genes
        }
        genes_by_variant[entity] |= adjacent_genes[index]
    new_ids: dict[str, set[str]] = defaultdict(set)
    for index, mention in variants:
        if len(candidates := adjacent_genes[index] or genes_by_variant[mention.entity] or all_genes) == 1:
            new_id = f"{mention.entity};CorrespondingGene:{min(candidates).removeprefix(_GENE_PREFIX)}"
            article.mentions[index] = mention._replace(entity=new_id)
            new_ids[mention.entity].add(new_id)
    return new_ids


def _resolve_relations(
    article: AnnotatedArticle, variant_ids: dict[str, set[str]], report: Report
) -> Iterator[tuple[str, str, str, str]]:
    """Yield the head CURIE, relation, tail CURIE and document id of each relation row of `article`."""
    for head, relation, tail in article.relations:
        if head in _NULL_CONCEPT_IDS or tail in _NULL_CONCEPT_IDS:
            report.skip("relation rows with no concept id")
            continue
        curies = (to_curie(raw_id, article.concept_types.get(raw_id, "")) for raw_id in (head, tail))
        head_ids, tail_ids = (variant_ids.get(curie, {curie}) for curie in curies)
        if len(head_ids) > 1 or len(tail_ids) > 1:
            report.skip("relation rows whose variant occurs in several genes of the article")
        else:
            yield min(head_ids), relation, min(tail_ids), article.id


def _split_concept_ids(cell: str, mention_type: str) -> list[str]:
    """Split the ids of a composite mention, such as "visual or auditory toxicity".

    A sequence variant has a single id, which itself contains `|` and `;`.
    """
    raw_ids = [cell] if _VARIANT_TYPE.search(mention_type) else re.split(r"[|+;,]", cell)
    return [raw_id.strip() for raw_id in raw_ids if raw_id.strip() not in _NULL_CONCEPT_IDS]


def _to_entity_types(mention_types: set[str]) -> list[str]:
    """Return the entity types of a concept. MedMentions lists several types in one cell."""
    names = {name.strip() for cell in mention_types for name in cell.split(",")} - {"", "UnknownType"}
    return sorted({"Disease" if name in _DISEASE_MENTION_CLASSES else name for name in names})
