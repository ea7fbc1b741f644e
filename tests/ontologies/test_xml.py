"""The streaming XML reader."""

import pytest

from kgbf2.errors import InputError
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Report
from kgbf2.reading.xml import check_well_formed, get_root_name, iter_elements


def read_texts(path, report=None):
    return [element.text for element in iter_elements(InputFile(path), "b", report=report or Report())]


def test_elements_match_any_namespace_in_declared_encoding(write_file):
    xml = '<?xml version="1.0" encoding="{}"?><!-- <c> --><n:a xmlns:n="x:y"><n:b>é</n:b><b>2</b></n:a>'
    for encoding in ("iso-8859-1", "utf-16"):
        path = write_file("a.xml", xml.format(encoding).encode(encoding))
        assert read_texts(path) == ["é", "2"]
        assert get_root_name(InputFile(path)) == "a"


def test_yielded_elements_are_freed(write_file):
    file = InputFile(write_file("a.xml", "<a>" + "<b>x</b>" * 100 + "</a>"))
    preceding_counts = [
        len(list(b.itersiblings(preceding=True))) for b in iter_elements(file, "b", report=Report())
    ]
    assert len(preceding_counts) == 100
    assert max(preceding_counts) == 1


def test_external_dtd_is_reported_and_not_read(write_file):
    dtd, report = write_file("a.dtd", "this would be a syntax error"), Report()
    assert read_texts(
        write_file("a.xml", f'<!DOCTYPE a SYSTEM "{dtd}" [<!ENTITY i "in">]><a><b>&i;</b></a>'), report
    ) == ["in"]
    assert str(dtd) in next(iter(report.skipped))


NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize("parse", [read_texts, lambda path: check_well_formed(InputFile(path), Report())])
def test_external_entities_expansion_and_truncation_are_rejected(write_file, parse):
    external_file = write_file("external.txt", "private")
    with pytest.raises(InputError, match="never followed"):
        parse(write_file("a.xml", f'<!DOCTYPE a [<!ENTITY e SYSTEM "{external_file}">]><a><b>&e;</b></a>'))
    with pytest.raises(InputError, match="amplification"):
        parse(write_file("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "ha">{NESTED_ENTITIES}]><a><b>&e9;</b></a>'))
    with pytest.raises(InputError, match=r"line 3: .*truncated"):
        parse(write_file("a.xml", "<a>\n<b>x</b>\n<b>"))
