"""The manual against the product: its examples run, its other commands parse, and its links resolve."""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer.main
from markdown_it import MarkdownIt
from xopen import xopen

import kgbf2
from kgbf2.cli import app
from kgbf2.project import Project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

EXAMPLE_FILES = {
    **dict.fromkeys(("so.obo", "so-new.obo"), (ROOT / "examples/instruments.obo").read_text()),
    "hp.obo": "[Term]\nid: HP:1\nname: heart failure\nis_a: HP:2\n[Term]\nid: HP:2\nname: sign\n",
    "abstracts.jsonl.gz": '{"id": "PMID:123", "text": "Heart failure, a sign: big bigger deep deeper"}\n',
    "questions-words.txt": ": gram3-comparative\nbig bigger deep deeper\n",
    "GoogleNews-vectors-negative300.bin.gz": "1 1\nword 1234",
    "edges.tsv": "a\tpart_of\tb\nb\tinteracts_with\tc\nc\thas_part\td\n",
    "mesh-broader.tsv": "D000001\tbroader\tD000002\n",
    "valid.tsv": "INST:0015\tis_a\tINST:0004\nINST:0020\thas_part\tINST:0034\n",
    "test.tsv": "INST:0020\tis_a\tINST:0006\nINST:0024\thas_part\tINST:0036\n",
}
"""Small substitutes for the input files that the examples name."""
NEED_OTHER_DATA = {
    "aligning.md",
    "benchmarks.md",
    "comparing.md",
    "discovering.md",
    "formats-files.md",
    "formats-tables.md",
    "neo4j.md",
    "reranker.md",
    "scale.md",
    "tutorial.md",
}
CANNOT_RUN = re.compile(r"://|\b(HEAD|DATA)\b|\$\(|^review|^serve|input\(|^demo|\.pubtator")
"""A server, a placeholder, a command that waits or has a test of its own, or a file with no substitute."""


def parse_tokens(page):
    """Return the Markdown tokens of `page`: the blocks and their inline children."""
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def extract_commands(script):
    """The arguments of each kgbf2 command, in a script or in a transcript with output between."""
    word = r"""(?:'[^']*'|"[^"]*"|\\\n|[^\n'"#&|;>])"""
    for match in re.finditer(rf"(?:^\$? ?|&& |-m -- )kgbf2 ({word}*)", script, re.MULTILINE):
        yield shlex.split(match[1].replace("\\\n", " "))


def extract_examples(page):
    """Yield the examples of `page` in order: Python as text, and commands as argument lists."""
    for token in parse_tokens(page):
        if token.type in ("fence", "code_block"):
            text = token.content.replace("SO:", "INST:")  # The example stands in for the Sequence Ontology.
            yield from [text] if token.info == "python" else extract_commands(text)


def collect_anchors(page):
    tokens = parse_tokens(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def cli():
    return typer.main.get_command(app)


@pytest.fixture(scope="module")
def parser_cli():
    """The real command line with its callbacks removed, so that it only parses."""
    group = typer.main.get_command(app)
    for command in group.commands.values():
        command.callback = None
    return group


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A directory with the example files and a workspace trained on them."""
    directory = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", directory / "examples")
    for name, text in EXAMPLE_FILES.items():
        with xopen(directory / name, "w", threads=0) as file:
            file.write(text)
    with kgbf2.open(directory / ".kgbf2") as project:
        project.ingest(directory / "examples/instruments.obo", directory / "examples/instruments.txt")
        project.train("pdc", epochs=5)
        project.train(epochs=5, dim=31, text_weight=0.25)
        project.predict(queries=directory / "examples/queries.tsv", write=True)
    return directory


def test_commands_are_found_however_they_are_written():
    script = (
        '$ kgbf2 query "A\n  B # C"  # why\noutput of kgbf2 itself\n'
        "kgbf2 train && kgbf2 predict \\\n  --write\n"
        "torchrun -m -- kgbf2 status > file\n"
    )
    assert list(extract_commands(script)) == [
        ["query", "A\n  B # C"],
        ["train"],
        ["predict", "--write"],
        ["status"],
    ]


@each_page
def test_examples_parse(page, parser_cli):
    for example in extract_examples(page):
        if isinstance(example, str):
            compile(example, page.name, "exec")
        else:
            parser_cli.main(example, standalone_mode=False)


@each_page
def test_commands_in_the_text_parse(page, parser_cli):
    """Inline commands may omit required arguments, as `kgbf2 ingest` does."""
    for span in (token.content for token in parse_tokens(page) if token.type == "code_inline"):
        for arguments in extract_commands(span):
            try:
                parser_cli.main(arguments, standalone_mode=False)
            except Exception as error:
                assert type(error).__name__ == "MissingParameter", f"{span}: {error}"


@each_page
def test_options_in_the_text_exist(page, cli):
    known = {
        name
        for command in (cli, *cli.commands.values())
        for option in command.params
        for name in (*option.opts, *option.secondary_opts)
    }
    scripts = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "benchmarks").rglob("*.py"))
    spans = [token.content for token in parse_tokens(page) if token.type == "code_inline"]
    mentioned = {option for span in spans if span[:2] == "--" for option in re.findall(r"--[\w-]+", span)}
    assert not mentioned - known - set(re.findall(r'add_argument\(\s*"(--[\w-]+)', scripts))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in NEED_OTHER_DATA and any(extract_examples(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, cli, example_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "reader"))
    monkeypatch.delenv("KGBF2_WORKSPACE", raising=False)
    if next(extract_examples(page))[0] == "ingest":  # The page starts from nothing.
        shutil.rmtree(".kgbf2")
    with kgbf2.open() as project:
        names = {"project": project}
        for example in extract_examples(page):
            if CANNOT_RUN.search(text := example if isinstance(example, str) else " ".join(example)):
                continue
            print(f"\n> {text}")  # Shows which one failed.
            if isinstance(example, str):
                exec(example, names)
            else:
                cli.main(example, standalone_mode=False)


@each_page
def test_links_resolve(page):
    broken = []
    for token in parse_tokens(page):
        if (address := token.attrGet("href") or token.attrGet("src")) and not (
            url := urlsplit(address)
        ).scheme:
            target = page.parent / unquote(url.path) if url.path else page
            if not target.exists() or (url.fragment and unquote(url.fragment) not in collect_anchors(target)):
                broken.append(address)
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {token.attrGet("href") for token in parse_tokens(PAGES[0])}
    assert not {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} - linked


def test_every_method_is_documented():
    mentioned = set(re.findall(r"`(\w+)\(", (ROOT / "docs/python.md").read_text(encoding="utf-8")))
    assert not {name for name in dir(Project) if not name.startswith("_")} - mentioned


def test_every_command_has_a_benchmark_case(cli):
    source = (ROOT / "benchmarks/commands/cases.py").read_text(encoding="utf-8")
    assert set(re.findall(r'CommandCase\(\s*"([\w-]+)"', source)) >= set(cli.commands)
