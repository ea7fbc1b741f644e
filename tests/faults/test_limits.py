"""Input that exceeds each limit of docs/limits.md, in each affected format, under memory and CPU limits."""

import bz2
import gzip
import json
import lzma
import os
import re
import subprocess
import sys

import pytest
from xopen import xopen

from faults import ingest_worker
from faults.samples import SAMPLES, TABLE_LAYOUTS, write_files
from kgbf2.reading import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")

MAIN_FILES = {sample: next(iter(files.values())) for sample, (_, files) in SAMPLES.items()}
XML_SAMPLES = [sample for sample, content in MAIN_FILES.items() if re.match(rb"<(?!doc|http)", content)]
STREAMED_XML_SAMPLES = [sample for sample in XML_SAMPLES if sample != "rdf-xml"]
READER_SAMPLES = [sample for sample in SAMPLES if sample not in TABLE_LAYOUTS - {"sif", "robot-template"}]
"""One sample for each reader. The other table layouts share theirs with `tsv`."""
QUOTED_SAMPLES = ["csv", "labels", "semmeddb-csv"]
BILLION_LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(11))
PREFIXES = "@prefix : <x:> . @prefix owl: <http://www.w3.org/2002/07/owl#> ."
PREFIXES += "@prefix rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .\n"
LONG_IRI = "http://x.org/" + "a" * 200_000
REPEAT_COUNT = 50_000


@pytest.fixture(scope="module")
def get_worker():
    """A function that returns the resource-limited worker process, and restarts it if it was killed."""
    processes = []

    def get_or_start_worker():
        if not processes or processes[-1].poll() is not None:
            pipe, threads = subprocess.PIPE, {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
            command = [sys.executable, "-P", ingest_worker.__file__]
            processes.append(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | threads)
            )
        return processes[-1]

    yield get_or_start_worker
    for process in processes:
        process.communicate()


@pytest.fixture
def run_ingest(get_worker, tmp_path):
    """A function that ingests `sample` with its main file set to `content` and padded to `size` bytes."""

    def run_ingest(sample, content, size=None):
        format, files = SAMPLES[sample]
        content = content.encode() if isinstance(content, str) else content
        paths, process = write_files(tmp_path, files | {next(iter(files)): content}), get_worker()
        if size:
            os.truncate(paths[0], size)
        case = [str(tmp_path / "workspace"), format, list(map(str, paths))]
        print(json.dumps(case), file=process.stdin, flush=True)
        response = process.stdout.readline()
        assert response, f"the process died with status {process.wait()}"
        paths[0].unlink()
        assert (tmp_path / "workspace").exists() == response.startswith('"ingested')
        return json.loads(response)

    return run_ingest


def insert_into_root(sample, markup, doctype=""):
    """Return the XML of `sample` after `doctype`, with `markup` at the start of its root element."""
    document = re.sub(r"<\?xml[^>]*>", "", MAIN_FILES[sample].decode())
    return doctype + document.replace(">", f">{markup}", 1)


@pytest.mark.parametrize("sample", [sample for sample in READER_SAMPLES if sample not in XML_SAMPLES])
def test_overlong_line_is_rejected(run_ingest, sample):
    # The rest of the file is sparse: it reads as zero bytes and takes no disk space.
    start = MAIN_FILES[sample].ljust(1 << 16, b"\n")
    assert f"a line is over {limits.MAX_LINE_LENGTH:,}" in run_ingest(sample, start, size=1 << 34)


def test_overlong_rdf_xml_line_is_rejected(run_ingest):
    assert "a line is over" in run_ingest(
        "rdf-xml", insert_into_root("rdf-xml", " " * (limits.MAX_LINE_LENGTH + (1 << 24)))
    )


@pytest.mark.parametrize("sample", STREAMED_XML_SAMPLES)
def test_overlong_xml_text_is_rejected(run_ingest, sample):
    assert "past the limits" in run_ingest(sample, insert_into_root(sample, f"<a>{'a' * 11_000_000}</a>"))


@pytest.mark.parametrize("sample", QUOTED_SAMPLES)
def test_unclosed_quote_is_rejected(run_ingest, sample):
    content = MAIN_FILES[sample] * 50 + b'"' + (b"a" * 9999 + b"\n") * 2600
    assert f"still open after {limits.MAX_QUOTED_LENGTH:,}" in run_ingest(sample, content)


def test_overlong_document_is_rejected(run_ingest):
    assert "a document is over" in run_ingest(
        "wikiextractor", b'<doc id="1">\n' + (b"a" * 9999 + b"\n") * 27_000
    )


@pytest.mark.parametrize("sample", READER_SAMPLES)
def test_gzip_bomb_is_rejected(run_ingest, sample):
    start = MAIN_FILES[sample].rpartition(b"</")[0] if sample in XML_SAMPLES else MAIN_FILES[sample]
    bomb = gzip.compress(start) + gzip.compress(b"\n" * (1 << 20)) * 5000
    assert f"over {limits.MAX_EXPANSION_RATIO} times" in run_ingest(sample, bomb)


def test_bzip2_xz_and_zstd_bombs_are_rejected(run_ingest, tmp_path):
    filler = b"a\tr\tb\n" * (1 << 18)
    with xopen(tmp_path / "a.zst", "wb", threads=0) as file:
        file.write(filler)
    for compressed in (
        bz2.compress(filler),
        lzma.compress(filler, preset=0),
        (tmp_path / "a.zst").read_bytes(),
    ):
        assert f"over {limits.MAX_EXPANSION_RATIO} times" in run_ingest("tsv", compressed * 5000)


@pytest.mark.parametrize("sample", XML_SAMPLES)
def test_xml_entity_expansion_and_deep_nesting_are_rejected(run_ingest, sample):
    assert "past the limits" in run_ingest(
        sample, insert_into_root(sample, "&e11;", f"<!DOCTYPE a [{BILLION_LAUGHS}]>")
    )
    large_entity = f'<!DOCTYPE a [<!ENTITY e "{"a" * 50_000}">]>'
    assert "past the limits" in run_ingest(
        sample, insert_into_root(sample, "<a>&e;</a>" * REPEAT_COUNT, large_entity)
    )
    assert "past the limits" in run_ingest(
        sample, insert_into_root(sample, "<a>" * REPEAT_COUNT + "</a>" * REPEAT_COUNT)
    )


@pytest.mark.parametrize(
    "declared", [BILLION_LAUGHS, f"<!-- {BILLION_LAUGHS} -->"], ids=["unused", "commented"]
)
def test_entities_that_only_oxigraph_expands_are_rejected(run_ingest, declared):
    assert "entities expand" in run_ingest(
        "rdf-xml", insert_into_root("rdf-xml", "", f"<!DOCTYPE a [{declared}]>")
    )


def build_nested(opening, core, closing, depth=REPEAT_COUNT):
    return opening * depth + core + closing * depth


DEEPLY_NESTED_CASES = {
    "jsonl": ("jsonl", '{"text": ' + build_nested("[", "1", "]") + "}"),
    "json-documents": ("json-documents", build_nested('{"text": ', "1", "}")),
    "obographs": ("obographs", build_nested('{"graphs": [', "", "]}")),
    "json-ld": ("json-ld", build_nested('{"x:r": ', "1", "}")),
    "functional": (
        "functional",
        f"Ontology(SubClassOf(<x:a> {build_nested('ObjectComplementOf(', '<x:b>', ')')}))",
    ),
    "owl-xml that libxml2 takes": (
        "owl-xml",
        insert_into_root("owl-xml", build_nested("<ObjectComplementOf>", "", "</ObjectComplementOf>", 250)),
    ),
    "intersections": (
        "turtle",
        f"{PREFIXES}:a owl:equivalentClass {build_nested('[owl:intersectionOf (', ':b', ')]', 5000)}.",
    ),
    "triple terms": ("turtle", f"{PREFIXES}:a :r {build_nested('<<( :a :r ', ':b', ' )>>')} ."),
    "n-triples": ("n-triples", f"<x:a> <x:r> {build_nested('<<( <x:a> <x:r> ', '<x:b>', ' )>>')} ."),
}


@pytest.mark.parametrize("case", DEEPLY_NESTED_CASES)
def test_deep_nesting_is_rejected(run_ingest, case):
    assert re.match("rejected: .*nested too deeply", run_ingest(*DEEPLY_NESTED_CASES[case]))


def repeat_template(template, count=REPEAT_COUNT):
    """Concatenate `count` copies of `template`, with #n replaced by the index and #m by the index + 1."""
    return "".join(template.replace("#n", str(index)).replace("#m", str(index + 1)) for index in range(count))


PREFIX_EXPANSION_CASES = {
    "turtle": f"@prefix : <{LONG_IRI}> .\n{repeat_template(':a :r :b#n . ')}",
    "json-ld": f'{{"@context": {{"@vocab": "{LONG_IRI}"}}, "@id": "x:a", "r": [{repeat_template("#n,")} 0]}}',
    "rdf-xml": insert_into_root(
        "rdf-xml",
        f'<rdf:Description xmlns="{LONG_IRI[:40_000]}">{repeat_template("<r>#n</r>")}</rdf:Description>',
    ),
    "functional": f"Prefix(:=<{LONG_IRI}>) Ontology({repeat_template('SubClassOf(:a :b#n)')})",
    "owl-xml": insert_into_root(
        "owl-xml", f'<Prefix name="" IRI="{LONG_IRI}"/>' + repeat_template('<A abbreviatedIRI=":#n"/>')
    ),
    "obo": f"format-version: 1.4\nidspace: X {LONG_IRI}\n" + repeat_template("[Term]\nid: X:#n\n"),
}


@pytest.mark.parametrize("sample", PREFIX_EXPANSION_CASES)
def test_excessive_prefix_expansion_is_rejected(run_ingest, sample):
    assert re.match("rejected: .*prefix", run_ingest(sample, PREFIX_EXPANSION_CASES[sample]))


def test_long_rdf_list_shared_by_many_classes_is_rejected(run_ingest):
    content = PREFIXES + repeat_template(
        ":c#n owl:unionOf _:0 . _:#n rdf:first :m#n ; rdf:rest _:#m .\n", 10_000
    )
    assert re.match("rejected: .*lists", run_ingest("turtle", content))


AXIOM_EXPANSION_CASES = {
    "restrictions": repeat_template(":c#n <http://www.w3.org/2000/01/rdf-schema#subClassOf> _:r .\n")
    + repeat_template("_:r owl:onProperty :p ; owl:someValuesFrom :f#n .\n"),
    "properties": repeat_template("_:r owl:onProperty :p#n ; owl:someValuesFrom :f#n .\n"),
    "reified": repeat_template("_:r rdf:subject :s#n ; rdf:predicate :p ; rdf:object :o#n .\n"),
    "disjointness": repeat_template(
        f"[] a owl:AllDisjointClasses ; owl:members ({repeat_template(':c#n ', 2900)}) .\n", 30
    ),
}


@pytest.mark.parametrize("case", AXIOM_EXPANSION_CASES)
def test_quadratic_axiom_expansion_is_rejected(run_ingest, case):
    assert re.match("rejected: .*multiply out", run_ingest("turtle", PREFIXES + AXIOM_EXPANSION_CASES[case]))


@pytest.mark.parametrize(
    "node",
    [
        '"@id": "{iri}", "x:r": [{values}]',
        '"@id": "x:a", "{iri}": [{values}]',
        '"@context": {{"me": "@id"}}, "x:r": {{"@set": [{values}]}}, "me": "{iri}"',
    ],
)
def test_long_json_ld_id_with_many_values_is_rejected(run_ingest, node):
    content = node.format(iri=LONG_IRI, values=repeat_template("#n,") + "0")
    assert re.match("rejected: .*times as long", run_ingest("json-ld", f"{{{content}}}"))


def test_limit_on_unclosed_markup_is_lower_for_long_pages(run_ingest):
    page = "<page><title>T</title><revision><text>" + "{{a|" * 140 + "b " * 2_000_000
    assert "unclosed" in run_ingest(
        "mediawiki", insert_into_root("mediawiki", f"{page}</text></revision></page>")
    )


def test_rows_and_pages_over_a_limit_are_counted_as_skipped(run_ingest):
    page = "<page><title>T</title><revision><text>" + "{{a|" * REPEAT_COUNT + "</text></revision></page>"
    assert "unclosed brackets and tags': 1" in run_ingest("mediawiki", insert_into_root("mediawiki", page))
    row = "{0}\tTREATS\t{0}\t1\t1\n".format(repeat_template("#n|"))
    assert "garbled part': 1" in run_ingest("semmeddb-table", MAIN_FILES["semmeddb-table"] + row.encode())
