import json
import mimetypes
import signal
import subprocess
import sys
import webbrowser
from contextlib import contextmanager
from queue import SimpleQueue
from urllib.parse import urlsplit

import pytest

from helpers import run_cli
from kgbf2.web.server import open_in_browser, serving
from web.support import create_http_client, store_predictions

ACCEPT_DOG_REQUEST = {"link": ["dog", "is_a", "pet"], "verdict": "accept"}


def populate_project(project, write_file):
    project.ingest(write_file("pets.tsv", "cat\tis_a\tpet\ndog\tchases\tcat\n"))
    store_predictions(project, [("dog", "is_a", "pet", 0.9), ("cat", "chases", "dog", 0.2)])


@pytest.fixture
def http_client(project, write_file):
    populate_project(project, write_file)
    with (
        project.review(curator="first") as session,
        serving(session) as url,
        create_http_client(url) as http_client,
    ):
        yield http_client


@contextmanager
def start_review_process(project):
    """Run `kgbf2 review` in a subprocess, and yield the process and an HTTP client."""
    arguments = [
        "--workspace",
        project.workspace.path,
        "review",
        "--no-browser",
        "--curator",
        "first",
        "--json",
    ]
    with subprocess.Popen([sys.executable, "-m", "kgbf2", *arguments], stdout=subprocess.PIPE) as process:
        try:
            with create_http_client(json.loads(process.stdout.readline())["url"]) as http_client:
                yield process, http_client
        finally:
            process.kill()


def test_killing_the_server_loses_no_acknowledged_decision(any_store, write_file):
    populate_project(any_store, write_file)
    with start_review_process(any_store) as (process, http_client):
        http_client.post(
            "api/decide", json={"link": ["cat", "chases", "dog"], "verdict": "reject"}
        ).raise_for_status()
        http_client.post("api/decide", json=ACCEPT_DOG_REQUEST | {"comment": "the last"}).raise_for_status()
        process.kill()
        assert process.wait() == -signal.SIGKILL

    assert set(any_store.graph().verdicts.select("head", "status", "curator", "model", "comment").rows()) == {
        ("cat", "rejected", "first", "bf2", None),
        ("dog", "accepted", "first", "bf2", "the last"),
    }
    assert any_store.query("MATCH (a)-[:is_a]->(b) RETURN a.id AS id ORDER BY id") == [
        {"id": "cat"},
        {"id": "dog"},
    ]
    # The killed server holds no lock, and its last decision is still the one to undo.
    with start_review_process(any_store) as (process, http_client):
        assert http_client.post("api/undo", json={}).json()["entries"][0]["head"]["id"] == "dog"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert any_store.graph().verdicts["head"].to_list() == ["cat"]


def test_unauthorized_and_cross_site_requests_are_rejected(http_client, project):
    port = http_client.base_url.port
    for headers, expected_status in [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer guess"}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        ({"Host": f"example.org:{port}"}, 403),
        ({"Host": f"127.0.0.1.example.org:{port}"}, 403),
        ({"Origin": "https://example.org"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
    ]:
        for path, body in (("api/queue", {}), ("api/decide", ACCEPT_DOG_REQUEST)):
            assert http_client.post(path, json=body, headers=headers).status_code == expected_status, headers
    assert http_client.get("api/overview").is_client_error
    assert http_client.get("", headers={"Host": "example.org"}).status_code == 403
    assert http_client.get("js/main.js", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert project.graph().decisions.is_empty()

    tunnel_headers = {"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"}
    assert http_client.post("api/decide", json=ACCEPT_DOG_REQUEST, headers=tunnel_headers).is_success
    assert http_client.base_url.host == "127.0.0.1"


def test_responses_have_a_strict_csp_and_disable_caching(http_client):
    for response in (
        http_client.get(""),
        http_client.post("api/overview", json={}),
        http_client.get("missing"),
    ):
        policy = response.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert response.headers["cache-control"] == "no-store"


def test_scripts_are_served_as_javascript_whatever_the_system_mime_table(http_client, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert http_client.get("js/main.js").headers["content-type"].startswith("text/javascript")


def test_invalid_request_returns_400_and_records_nothing(http_client, project):
    for path, body, expected_message in [
        ("decide", ACCEPT_DOG_REQUEST | {"verdict": "maybe"}, "verdict"),
        ("decide", ACCEPT_DOG_REQUEST | {"curator": "second"}, "curator"),
        ("decide", ACCEPT_DOG_REQUEST | {"link": ["dog", "is_a", "pett"]}, "Did you mean 'pet'"),
        (
            "correct",
            {"link": ACCEPT_DOG_REQUEST["link"], "relation": "is_a", "tail": "pet"},
            "another relation or tail",
        ),
        ("add_term", {"label": " ", "description": None, "links": []}, "label"),
        ("queue", {"limit": -1}, "limit"),
        ("queue", {"filter": {"branch": "fish"}}, "no term 'fish'"),
        ("propose", {"label": "fish"}, "kgbf2 train"),
        ("undo", {}, "no decision"),
    ]:
        response = http_client.post(f"api/{path}", json=body)
        assert response.status_code == 400 and expected_message in response.json()["error"], (
            path,
            response.text,
        )
    assert http_client.post("api/decide", content=b'{"comment": "\xff"').status_code == 400
    assert project.graph().decisions.is_empty()


def test_review_command_reports_port_in_use_and_empty_workspace(http_client, project, tmp_path):
    assert (
        "--port"
        in run_cli(
            project.workspace.path, "review", "--no-browser", "--port", http_client.base_url.port
        ).stderr
    )
    assert "kgbf2 ingest" in run_cli(tmp_path / "nothing", "review", "--no-browser").stderr


def test_access_key_reaches_the_browser_through_a_private_file(project, write_file, browser, monkeypatch):
    populate_project(project, write_file)
    opened_urls = SimpleQueue()
    monkeypatch.setattr(webbrowser, "open", opened_urls.put)
    with project.review() as session, serving(session) as url, browser.new_page() as page:
        with open_in_browser(url, project.workspace.path):
            file_url = opened_urls.get(timeout=30)
            [private_directory] = project.workspace.path.glob("review-*")
            assert urlsplit(url).fragment not in file_url and private_directory.stat().st_mode & 0o077 == 0
            page.goto(file_url, wait_until="commit")
            page.locator(".triple").wait_for()
        assert "key" not in page.url and not private_directory.exists()
