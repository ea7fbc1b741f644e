import httpx
from playwright.sync_api import expect

from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.schema import PREDICTIONS
from kgbf2.stores.change import Change

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-software-rasterizer",
    "--in-process-gpu",
]
CANDIDATES = [
    ("cello", "is_a", "bowed string instrument", 0.95),
    ("banjo", "is_a", "bowed string instrument", 0.91),
    ("tuba", "is_a", "brass instrument", 0.85),
    ("bassoon", "has_part", "reed", 0.75),
    ("tuba", "has_part", "valve", 0.65),
    ("flute", "has_part", "drumhead", 0.15),
]
LINKS = [candidate[:3] for candidate in CANDIDATES]


def store_predictions(project, rows, model="bf2"):
    """Store `rows` of head, relation, tail and probability. Terms are given by id or label."""
    resolver = NameResolver.from_graph(project.graph())
    heads, relations, tails, probabilities = map(list, zip(*rows, strict=True))
    table = PREDICTIONS.from_columns(
        head=list(map(resolver.resolve_entity, heads)),
        relation=relations,
        tail=list(map(resolver.resolve_entity, tails)),
        score=probabilities,
        probability=probabilities,
        rank=[1] * len(rows),
        model=[model] * len(rows),
    )
    project.store.commit_change(Change(predictions={model: table.collect()}))


def get_decisions(project, column="status"):
    """Return `column` of the active decision on each link, keyed by a triple of labels."""
    graph = project.graph()
    labels = dict(graph.entities.select("id", "label").rows())
    rows = graph.verdicts.select("head", "relation", "tail", column).rows()
    return {(labels[head], relation, labels.get(tail)): value for head, relation, tail, value in rows}


def create_http_client(url):
    """Return an HTTP client that sends the access key in `url`."""
    base, key = url.split("#key=")
    return httpx.Client(
        base_url=base, headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False
    )


class ReviewPage:
    """A page object for the review page."""

    def __init__(self, page):
        self.page, self.status, self.alert = page, page.locator("#status"), page.locator("#alert")
        self.dialog = page.get_by_role("dialog")

    def wait_for_candidate(self, link):
        """Wait until a candidate is shown and can be decided."""
        expect(self.page.locator(".triple h2, .arrow > .relation")).to_have_text(list(link))
        self.page.locator("button.accept[aria-disabled=false]").wait_for()

    def press_key(self, key, link):
        self.wait_for_candidate(link)
        self.page.keyboard.press(key)

    def pick_term(self, text):
        """Type into the focused term field, and select the first match."""
        self.page.keyboard.insert_text(text)
        self.page.get_by_role("listbox").get_by_role("option").first.wait_for()
        self.page.keyboard.press("Enter")
        expect(self.page.locator("[aria-expanded=true][role=combobox]")).to_have_count(0)

    def expect_text(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def expect_status(self, text):
        expect(self.status).to_contain_text(text)

    def type_comment(self, text, link):
        self.press_key("c", link)
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")

    def expect_comment(self, text, link):
        self.wait_for_candidate(link)
        expect(self.page.locator(".actions input")).to_have_value(text)

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def fail_next_request(self, method):
        self.page.route(f"**/api/{method}", lambda route: route.abort(), times=1)

    def download_patch(self):
        """Click Download once, and return the name and the text of the file."""
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="Download").click(delay=50)
        return download.value.suggested_filename, download.value.path().read_text()

    def open_tab(self, tab):
        self.page.get_by_role("navigation").get_by_role("link", name=tab).click()
