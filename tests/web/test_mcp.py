"""`kgbf2 mcp`, through the client of the official SDK."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters

from kgbf2.web import mcp
from kgbf2.web.service import ProjectService

OTHER_ONTOLOGY = (
    "[Term]\nid: OTHER:1\nname: string instrument\n[Term]\nid: OTHER:2\nname: cello\nis_a: OTHER:1\n"
)
LINK = {"head": "cello", "relation": "is_a", "tail": "violin"}


def run_coroutine(coroutine):
    """Run `coroutine` in a new thread, because Playwright may have an event loop in this one."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


@pytest.fixture
def call_tools(instruments):
    """Call pairs of tool name and arguments on an in-process server, and return their results."""

    async def call_all(server, calls):
        async with Client(server, raise_exceptions=True) as client:
            return [await client.call_tool(*call) for call in calls]

    with ProjectService(instruments.workspace.path) as service, ThreadPoolExecutor(1) as executor:
        yield lambda *calls, **options: run_coroutine(
            call_all(mcp.create_mcp_server(service, executor, **options), calls)
        )


def test_tools_return_the_results_of_the_python_api(call_tools, instruments):
    results = call_tools(
        ("predict", {"head": "cello", "top": 3}),
        ("place", {"label": "bass viol", "description": "A bowed string instrument."}),
        ("search", {"text": "cello"}),
        ("term", {"id": "INST:0012"}),
        ("explain", LINK),
    )
    assert all(json.loads(result.content[0].text) == result.structured_content for result in results)
    predicted, placed, matches, term, explanation = (result.structured_content for result in results)
    assert predicted == {"rows": instruments.predict("cello", top=3).to_dicts(), "omitted_row_count": 0}
    assert placed["rows"] == instruments.place_term("bass viol", "A bowed string instrument.").to_dicts()
    assert matches["rows"][0]["term"] == term["term"] and term["term"]["label"] == "cello"
    assert explanation["scores"][0]["score"] == instruments.explain(**LINK).scores[0].score


def test_align_returns_mappings_and_queues_none(call_tools, instruments, write_file):
    instruments.ingest(write_file("other.obo", OTHER_ONTOLOGY))
    arguments = {"source": "OTHER", "target": "INST"}
    result, write_result = call_tools(("align", arguments), ("align", arguments | {"write": True}))
    assert ("OTHER:2", "INST:0012") in [
        (row["head"], row["tail"]) for row in result.structured_content["rows"]
    ]
    assert write_result.is_error and "`write`" in write_result.content[0].text


def test_sentences_are_quoted_only_on_request(call_tools, instruments):
    expected = [sentence.sentence for sentence in instruments.explain(**LINK).sentences]
    assert expected and call_tools(("explain", LINK))[0].structured_content["sentences"] == []
    [result] = call_tools(("explain", LINK), sentences=True)
    assert [row["sentence"] for row in result.structured_content["sentences"]] == expected


def test_no_tool_writes_or_reads_a_file(call_tools, instruments):
    manifest = instruments.store.get_manifest()
    calls_by_message = {
        "no tool 'decide'": ("decide", LINK | {"verdict": "accept"}),
        "`write`": ("predict", {"head": "cello", "write": True}),
        "`candidates`": ("predict", {"head": "cello", "candidates": "terms.tsv"}),
        "`encoder`": ("align", {"source": "A", "target": "B", "encoder": "directory"}),
        "head or tail": ("predict", {"relation": "is_a"}),
        "Did you mean 'cello'": ("predict", {"head": "celo"}),
        "read": ("query", {"cypher": "MATCH (a) DETACH DELETE a"}),
    }
    for message, result in zip(calls_by_message, call_tools(*calls_by_message.values()), strict=True):
        assert result.is_error and message in result.content[0].text
    assert instruments.store.get_manifest() == manifest


def test_long_results_are_truncated(call_tools, monkeypatch):
    monkeypatch.setattr(mcp, "MAX_RESULT_BYTES", 25)
    arguments = {"cypher": "UNWIND range(1, 9) AS n RETURN n"}
    first, last = call_tools(("query", arguments), ("query", arguments | {"offset": 8}))
    assert first.structured_content == {"rows": [{"n": 1}, {"n": 2}, {"n": 3}], "omitted_row_count": 6}
    assert last.structured_content == {"rows": [{"n": 9}], "omitted_row_count": 0}


def test_mcp_command_speaks_over_standard_streams(project, write_file):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))
    arguments = ["-m", "kgbf2", "--workspace", str(project.workspace.path), "mcp"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    async def list_and_call():
        async with Client(server, mode="legacy") as client:
            return (await client.list_tools()).tools, await client.call_tool("status")

    tools, status = run_coroutine(list_and_call())
    assert {"search", "predict", "place", "explain", "align", "query"} <= {tool.name for tool in tools}
    assert all(tool.annotations.read_only_hint and tool.description for tool in tools)
    assert "$ref" not in json.dumps([tool.input_schema for tool in tools])
    assert status.structured_content["facts"] == 1
