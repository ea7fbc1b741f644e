"""The example loader, installed as a third-party distribution with a `kgbf2.loaders` entry point."""

import gzip
import shutil
import sys

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.reading.registry import get_loaders

GENE_SETS = "APOPTOSIS\tCell death\tTP53\tBAX\n\nEMPTY\t\ngo:0006281\tDNA repair\tBRCA1\n"


@pytest.fixture(autouse=True)
def installed_extension(request, tmp_path, monkeypatch):
    site_directory = tmp_path / "site-packages"
    dist_info = site_directory / "kgbf2_gmt-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: kgbf2-gmt\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[kgbf2.loaders]\ngmt = kgbf2_gmt:GMT\n")
    shutil.copy(request.config.rootpath / "examples/extensions/loader.py", site_directory / "kgbf2_gmt.py")
    monkeypatch.syspath_prepend(site_directory)
    get_loaders.cache_clear()
    yield
    get_loaders.cache_clear()
    sys.modules.pop("kgbf2_gmt", None)


def test_extension_is_detected_and_ingests_compressed_file(project, write_file):
    (source,) = project.ingest(write_file("sets.gmt.gz", gzip.compress(GENE_SETS.encode()))).sources
    assert (source.format, source.read) == ("gmt", {"gene sets": 3})
    assert get_fact_triples(project) == {
        ("TP53", "member_of", "APOPTOSIS"),
        ("BAX", "member_of", "APOPTOSIS"),
        ("BRCA1", "member_of", "GO:0006281"),
    }
    assert get_entity(project, "APOPTOSIS")["description"] == "Cell death"
    assert "EMPTY" in project.graph().entities["id"]


def test_format_option_selects_extension(project, write_file):
    assert project.ingest(write_file("sets.txt", GENE_SETS), format="gmt").facts == 3


def test_extension_error_has_line_number_and_ingests_nothing(project, write_file):
    with pytest.raises(InputError, match="line 2: the gene set 'REPAIR' has no description field"):
        project.ingest(write_file("sets.gmt", "APOPTOSIS\tCell death\tTP53\nREPAIR\n"))
    assert not project.status().sources
