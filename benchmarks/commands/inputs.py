"""A generated ontology in two releases, a corpus about it, and the other files that commands read."""

import json
import random
from itertools import accumulate
from pathlib import Path

_BRANCHING, _DIM = 5, 64


class Inputs:
    """For n terms: 2n facts, n/2 documents of 100 words, n vectors, and n/10 rows in each other file."""

    def __init__(self, directory: Path, terms: int) -> None:
        directory.mkdir()
        self.directory, self.terms, self._rng = directory, terms, random.Random(0)
        self.words = ["".join(self._rng.choices("abcdefghilmnoprstu", k=8)) for _ in range(2 * terms)]
        self._zipf = list(accumulate(1 / rank for rank in range(1, terms + 1)))
        self._part_of_targets = [self._rng.randrange(max(term // 2, 1)) for term in range(2 * terms)]
        self._definitions = [" ".join(self._sample_words(8)) for _ in range(2 * terms)]
        new = range(terms, terms + terms // 10)

        self.ontology = self._write_lines("old.obo", self._iter_release_lines(terms))
        self.release = self._write_lines("new.obo", self._iter_release_lines(new.stop))
        self.other_vocabulary = self._write_lines("other.obo", self._iter_other_lines())
        self.corpus = self._write_lines("corpus.jsonl", map(self._generate_document, range(terms // 2)))
        self.new_terms = self._write_lines(
            "terms.tsv",
            (f"{get_term_id(term)}\t{self.get_label(term)}\t{self._definitions[term]}" for term in new),
        )
        self.triples = self._write_lines(
            "triples.tsv", ("\t".join(self.get_missing_link(terms - 1 - index)) for index in range(len(new)))
        )
        vectors = (
            " ".join([word, *(f"{self._rng.gauss():.4f}" for _ in range(_DIM))])
            for word in self.words[:terms]
        )
        self.vectors = self._write_lines("vectors.vec", [f"{terms} {_DIM}", *vectors])
        self.link = self.get_missing_link(terms - 1)
        self.co_occurring_pair = get_term_id(1), get_term_id(0)
        self.analogy = self.words[terms : terms + 3]

    def get_label(self, term: int) -> str:
        return f"{self.words[term]} {self.words[get_parent_index(term)]}"

    def get_missing_link(self, term: int) -> tuple[str, str, str]:
        """Return an is_a link that the ontology lacks: from `term` to the term after its parent."""
        return get_term_id(term), "is_a", get_term_id(get_parent_index(term) + 1)

    def _iter_release_lines(self, terms: int):
        yield "format-version: 1.4\nontology: gen"
        for term in range(terms):
            yield f"\n[Term]\nid: {get_term_id(term)}\nname: {self.get_label(term)}"
            yield f'def: "{self._definitions[term]}." []'
            if term:
                yield f"is_a: {get_term_id(get_parent_index(term))}"
                yield f"relationship: part_of {get_term_id(self._part_of_targets[term])}"
        yield "\n[Typedef]\nid: part_of\nis_transitive: true"

    def _iter_other_lines(self):
        """Yield a vocabulary with the same hierarchy, in which every tenth label has one more word."""
        yield "format-version: 1.4\nontology: other"
        for term in range(self.terms):
            yield f"\n[Term]\nid: OTHER:{term}\nname: {self.get_label(term)}{'' if term % 10 else ' type'}"
            if term:
                yield f"is_a: OTHER:{get_parent_index(term)}"

    def _generate_document(self, number: int) -> str:
        """Return document `number` as JSON. Each sentence mentions a term and its parent."""
        sentences = []
        for term in self._rng.choices(range(1, self.terms), k=10) if number else range(1, 11):
            words = self._sample_words(6)
            tokens = [
                *words[:2],
                self.get_label(term),
                words[2],
                self.get_label(get_parent_index(term)),
                *words[3:],
            ]
            sentences.append(" ".join(tokens).capitalize() + ".")
        return json.dumps({"id": str(number), "text": " ".join(sentences)})

    def _sample_words(self, count: int) -> list[str]:
        ranks = self._rng.choices(range(self.terms), cum_weights=self._zipf, k=count)
        return [self.words[self.terms + rank] for rank in ranks]

    def _write_lines(self, name: str, lines) -> Path:
        (path := self.directory / name).write_text("\n".join(lines) + "\n")
        return path


def get_term_id(term: int) -> str:
    return f"GEN:{term:07}"


def get_parent_index(term: int) -> int:
    return max(term - 1, 0) // _BRANCHING
