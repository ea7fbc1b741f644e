"""The project and the review session that a long-running server keeps in memory."""

import logging
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from kgbf2.curation.decisions.records import resolve_curator
from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.curation.explanation.explainer import Explainer
from kgbf2.curation.review.session import ReviewSession
from kgbf2.errors import Kgbf2Error
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import TRIPLE
from kgbf2.inference.cache import ModelCache
from kgbf2.project import FilePath, Project
from kgbf2.stores.local import Workspace
from kgbf2.stores.protocol import GraphStore
from kgbf2.stores.settings import load_settings

log = logging.getLogger(__name__)

_MAX_LOADED_MODELS = 4
_MAX_PRELOADED_FACTS = 1_000_000
"""The explainer of a larger graph takes much memory, so it is built only when it is first needed."""


class ResidentProject(Project):
    """A project whose calls share one decision session, so that a decision does not reload the graph."""

    def __init__(self, workspace_path: Path) -> None:
        super().__init__(workspace_path)
        self._decision_session = _SharedDecisionSession(self.store, self.workspace)
        self.cache = _SessionModelCache(self, self._decision_session)
        self._explainer_entry: tuple[Graph, list[str], Explainer] | None = None
        self._explainer_lock = threading.Lock()

    def explainer(self) -> Explainer:
        """Return a new explainer, because the caller may modify it."""
        explainer = super()._build_explainer()
        explainer.prepare()
        return explainer

    def desk(self) -> DecisionSession:
        """Return the shared session, which stays open after a `with` block."""
        if _has_attached_graph(self.store):
            return super().desk()
        self._decision_session.refresh()
        return self._decision_session

    def flush_decisions(self) -> None:
        """Move this process's decisions from the journal into the store, as a command does on exit."""
        self._decision_session.close()

    def close(self) -> None:
        self.flush_decisions()
        super().close()

    def _build_explainer(self) -> Explainer:
        """Return the explainer of `explain`, which is kept until the graph, predictions or models change."""
        with self._explainer_lock:
            graph = self.graph()
            keys = [self.store.get_stored_manifest().predictions_key]
            keys += [f"{card.name}/{card.key}" for card in self.models()]
            if (entry := self._explainer_entry) is None or entry[0] is not graph or entry[1] != keys:
                self._explainer_entry = entry = graph, keys, super()._build_explainer()
            return entry[2]


class _SharedDecisionSession(DecisionSession):
    def __exit__(self, *exc_info: object) -> None:
        pass


class _SessionModelCache(ModelCache):
    """Takes the graph from `session`, which applies new decisions without reading the sources again."""

    def __init__(self, project: Project, session: DecisionSession) -> None:
        super().__init__(
            project.store, project.registry, project.workspace.encodings_directory, _MAX_LOADED_MODELS
        )
        self._session = session

    def load_graph(self) -> Graph:
        if _has_attached_graph(self._store):
            return super().load_graph()
        self._session.refresh()
        return self._session.graph


def _has_attached_graph(store: GraphStore) -> bool:
    """Return whether `store` has an external graph, which can change without notice."""
    return any(source.attachment for source in store.get_stored_manifest().sources.values())


class ProjectService:
    """Provides the project at `workspace_path`, and a review session of `curator`. Thread-safe.

    Both are opened again if another process switches the workspace to another store.
    """

    def __init__(self, workspace_path: FilePath, curator: str | None = None) -> None:
        self.workspace = Workspace(Path(workspace_path).resolve())
        self.curator = resolve_curator(curator)
        self.decision_lock = threading.Lock()
        """Held during a decision, so that it is validated against the state that it is appended to."""
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._entry: tuple[tuple[str, str | None], ResidentProject, ReviewSession] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def get_project(self) -> ResidentProject:
        """Return the project on the workspace's current store."""
        return self._open_current_store()[0]

    def get_session(self) -> ReviewSession:
        """Return the review session on the workspace's current store."""
        return self._open_current_store()[1]

    def warm_up(self) -> None:
        """Load the default model and build the indexes, by searching, predicting and explaining once."""
        self.get_session().search("a")
        project = self.get_project()
        if not any("links" in card.capabilities for card in project.models()):
            return
        try:
            for head in project.graph().entities.remove("obsolete").remove("text_only")["id"].head(1):
                links = project.predict(head, top=1).select(TRIPLE)
                if len(links) and len(project.graph().encoded.triples) <= _MAX_PRELOADED_FACTS:
                    project.explain(*links.row(0))
        except Kgbf2Error as error:
            log.warning("warning: The model was not preloaded. %s", error)

    def _open_current_store(self) -> tuple[ResidentProject, ReviewSession]:
        with self._lock:
            settings = load_settings(self.workspace)
            store_key = settings.uri, settings.database
            if self._entry is None or self._entry[0] != store_key:
                # The previous project stays open until the end, because requests may still be using it.
                project = self._resources.enter_context(ResidentProject(self.workspace.path))
                session = self._resources.enter_context(project.review(curator=self.curator))
                self._entry = store_key, project, session
            return self._entry[1:]
