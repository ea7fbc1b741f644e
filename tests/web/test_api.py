"""The JSON API of `kgbf2 serve`."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import jsonschema
import msgspec
import pytest

import kgbf2
from kgbf2.errors import UsageError
from kgbf2.web.api import serve_project
from kgbf2.web.service import ProjectService

CELLO_LINK = {"head": "cello", "relation": "is_a", "tail": "bowed string instrument"}
NEW_TERM = {"id": "X:1", "label": "bass viol", "description": "A bowed string instrument."}


@contextmanager
def connect_to_new_server(project):
    with (
        ProjectService(project.workspace.path, "first") as service,
        serve_project(service) as record,
        httpx.Client(
            base_url=record["url"],
            headers={"Authorization": f"Bearer {record['key']}"},
            timeout=120,
            trust_env=False,
        ) as client,
    ):
        yield client


def call_api(client, operation, /, **arguments):
    response = client.post(f"/v1/{operation}", json=arguments)
    assert response.status_code == 200, response.text
    return response.json()


def to_json(value):
    return json.loads(msgspec.json.encode(value.to_dicts() if hasattr(value, "to_dicts") else value))


@pytest.fixture
def client(instruments):
    with connect_to_new_server(instruments) as client:
        yield client


def test_every_operation_matches_the_python_api_and_its_openapi_schema(client, instruments, write_file):
    document = client.get("/openapi.json", headers={"Authorization": ""}).json()
    called_paths = set()

    def call_and_validate(operation, **arguments):
        result, description = call_api(client, operation, **arguments), document["paths"][f"/v1/{operation}"]
        for body, value in (
            (description["post"]["requestBody"], arguments),
            (description["post"]["responses"]["200"], result),
        ):
            schema = body["content"]["application/json"]["schema"] | {"components": document["components"]}
            jsonschema.Draft202012Validator(schema).validate(value)
        called_paths.add(f"/v1/{operation}")
        return result

    assert call_and_validate("decide", **CELLO_LINK, verdict="accept")["curator"] == "first"
    call_and_validate("add_term", label="viol", parents=["string instrument"], curator="second")
    call_and_validate("edit_term", term="viol", label="bass viol")
    call_and_validate("add_term", label="mistake")
    call_and_validate("withdraw_term", term="mistake")
    batch = call_and_validate("record", verdicts=[CELLO_LINK | {"head": "banjo", "verdict": "reject"}])[
        "batch"
    ]
    assert call_and_validate("undo")["decisions"][0]["status"] == "undone"
    assert call_and_validate("redo")["decisions"][0]["state"] == "rejected"
    assert batch in instruments.decisions(log=True)["batch"]
    for operation, arguments in {
        "status": {},
        "models": {},
        "query": {
            "cypher": "MATCH (a {label: $label})-[:is_a]->(b) RETURN b.id",
            "parameters": {"label": "cello"},
        },
        "sentences": {"first": "cello", "second": "violin"},
        "predict": {"head": "tuba", "relations": ["is_a"], "top": 3},
        "score": {"triples": [list(CELLO_LINK.values())]},
        "place_term": {"label": "bass flute", "top": 2},
        "similar": {"term": "cello"},
        "explain": CELLO_LINK | {"head": "banjo"},
        "audit": {"kinds": ["cycle", "redundant"]},
        "decisions": {},
        "ontologies": {},
        "patch": {"ids": "INST:0900-INST:0999"},
    }.items():
        expected = to_json(getattr(instruments, operation)(**arguments))
        assert call_and_validate(operation, **arguments) == expected, operation
    terms_path = write_file("terms.tsv", "\t".join(NEW_TERM.values()))
    assert call_and_validate("place", terms=[NEW_TERM]) == to_json(instruments.place(terms_path))
    term_id = call_and_validate("search", text="cello")[0]["term"]["id"]
    links = call_and_validate("term", id=term_id)["outgoing"]
    assert CELLO_LINK["tail"] in [link["tail"]["label"] for link in links]
    instruments.ingest(write_file("other.obo", "[Term]\nid: OTHER:1\nname: cello\n"))
    assert call_and_validate("align", source="OTHER", target="INST", top=1)[0]["tail"] == term_id
    assert called_paths == set(document["paths"])


def test_invalid_requests_get_a_json_error_and_change_nothing(client, instruments):
    model_directory = str(instruments.workspace.models_directory / "bf2")
    for operation, body, expected_status, expected_message in [
        ("predikt", {}, 404, "Did you mean 'predict'"),
        ("predict", {"head": "celo"}, 400, "Did you mean 'cello'"),
        ("predict", {"head": "cello", "top": "3"}, 400, "$.top"),
        ("predict", {"head": "cello", "top": 0}, 400, "1 or more"),
        ("predict", {"haed": "cello"}, 400, "haed"),
        ("predict", {"head": "cello", "name": model_directory}, 400, "There is no model"),
        ("place", {"terms": "terms.tsv"}, 400, "Expected `array`"),
        ("place", {"terms": []}, 400, "at least one row"),
        ("place", {"terms": [{"label": "viol", "description": "x"}]}, 400, "'id'"),
        ("query", {"cypher": "CREATE (a:Entity)"}, 400, "read"),
        ("decide", CELLO_LINK, 400, "verdict"),
        ("decide", CELLO_LINK | {"verdict": "maybe"}, 400, "maybe"),
    ]:
        response = client.post(f"/v1/{operation}", json=body)
        assert response.status_code == expected_status and expected_message in response.json()["error"], body
    assert client.get("/v1/status").status_code == 405
    assert client.post("/v1/status").is_success
    body = CELLO_LINK | {"verdict": "accept"}
    for path in ("/v1/decide", "/api/overview", "/cli/identify", "/cli/run"):
        assert client.post(path, json=body, headers={"Authorization": "Bearer guess"}).status_code == 401
        assert client.post(path, json=body, headers={"Origin": "https://example.org"}).status_code == 403
    assert instruments.graph().decisions.is_empty()


def test_the_server_sees_changes_of_other_processes(client, instruments, write_file):
    def get_predicted_parents():
        rows = call_api(client, "predict", head="cello", relation="is_a", top=100)
        assert rows == to_json(instruments.predict("cello", "is_a", top=100))
        return {row["tail_label"] for row in rows}

    assert CELLO_LINK["tail"] in get_predicted_parents()
    assert not call_api(client, "explain", **CELLO_LINK)["is_fact"]
    instruments.decide(*CELLO_LINK.values(), "accept", curator="second")
    assert CELLO_LINK["tail"] not in get_predicted_parents()
    assert call_api(client, "explain", **CELLO_LINK)["is_fact"]
    assert client.post("/api/history").json()["entries"][0]["curator"] == "second"

    instruments.ingest(write_file("more.tsv", "theremin\tis_a\tINST:0001\n"))
    assert "theremin" in get_predicted_parents()
    assert call_api(client, "search", text="theremin")[0]["term"]["id"] == "theremin"

    [card] = instruments.models()
    instruments.train(name=card.name, dim=15, epochs=1, rerank=False)
    get_predicted_parents()
    link = CELLO_LINK | {"head": "flute"}
    assert call_api(client, "explain", **link) == to_json(instruments.explain(**link))
    instruments.remove_model(card.name)
    assert "kgbf2 train" in client.post("/v1/predict", json={"head": "cello"}).json()["error"]


def test_eight_concurrent_clients_lose_no_decision(any_store, write_file):
    client_count, link_count = 8, 4
    rows = (f"t{index}\tis_a\troot\n" for index in range(client_count * link_count))
    any_store.ingest(write_file("terms.tsv", "".join(rows) + "other\tis_a\troot\n"))

    def record_decisions(index):
        """Client 0 writes to the store directly, and client 1 uses the page's route."""
        batches = {}
        for head in (f"t{index * link_count + offset}" for offset in range(link_count)):
            link, curator = {"head": head, "relation": "is_a", "tail": "other"}, f"curator {index}"
            if index == 0:
                result = to_json(any_store.decide(**link, verdict="accept", curator=curator))
            elif index == 1:
                body = {"link": list(link.values()), "verdict": "accept"}
                result, curator = client.post("/api/decide", json=body).json(), "first"
            else:
                result = call_api(client, "decide", **link, verdict="accept", curator=curator)
            batches[head] = curator, result["batch"]
        return batches

    with connect_to_new_server(any_store) as client, ThreadPoolExecutor(client_count) as executor:
        results = list(executor.map(record_decisions, range(client_count)))
        assert len(call_api(client, "decisions")) == client_count * link_count
    expected = sorted((head, *values) for batches in results for head, values in batches.items())
    assert not any_store.store.read_journal()
    assert sorted(any_store.graph().decisions.select("head", "curator", "batch").rows()) == expected


def test_the_server_follows_a_switch_to_neo4j(neo4j_project, write_file):
    neo4j_project.ingest(write_file("remote.tsv", "a\tr\tb\nb\tr\tc\n"))
    path, uri = (
        neo4j_project.workspace.path,
        json.loads(neo4j_project.workspace.settings_path.read_text())["uri"],
    )
    with kgbf2.open(path, neo4j="local") as local_project:
        local_project.ingest(write_file("local.tsv", "x\tr\ty\n"))
        with connect_to_new_server(local_project) as client:
            assert call_api(client, "status")["facts"] == 1
            kgbf2.open(path, neo4j=uri).close()
            assert call_api(client, "status")["facts"] == 2
            call_api(client, "decide", head="a", relation="r", tail="c", verdict="accept")
        assert local_project.graph().decisions.is_empty() and len(neo4j_project.decisions()) == 1


def test_the_record_is_private_and_a_workspace_has_one_server(project, write_file):
    project.ingest(write_file("t.tsv", "a\tr\tb\n"))
    record_path = project.workspace.path / "serve.json"
    with connect_to_new_server(project) as client:
        assert record_path.stat().st_mode & 0o077 == 0 and project.workspace.is_internal_name("serve.json")
        with pytest.raises(UsageError, match="already running"), connect_to_new_server(project):
            pass
        assert json.loads(record_path.read_text())["key"] in client.headers["Authorization"]
    assert not record_path.exists()


def test_a_resident_project_matches_a_new_one_after_each_kind_of_decision(instruments):
    with ProjectService(instruments.workspace.path, "first") as service:
        resident = service.get_project()
        for record_decision in [
            lambda: resident.add_term("viol", "A bowed instrument.", parents=["string instrument"]),
            lambda: resident.decide(*CELLO_LINK.values(), "accept"),
            lambda: resident.decide("viol", "has_part", "string", "accept"),
            lambda: resident.decide("bass violin", "exact_synonym_of", "cello", "accept"),
        ]:
            record_decision()
            with kgbf2.open(instruments.workspace.path) as project:
                assert resident.graph().entities.equals(project.graph().entities)
                assert resident.predict("viol", "is_a").equals(project.predict("viol", "is_a"))
