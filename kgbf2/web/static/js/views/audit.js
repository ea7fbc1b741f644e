// The audit's findings, reviewed in the same way as predictions.

import { callApi, sleep } from "../api.js";
import { createReviewer } from "../reviewer/reviewer.js";
import { setChildren, h } from "../dom.js";
import { getPosition, setPosition, storeViewState } from "../location.js";
import { blurField } from "../shortcuts.js";
import { renderEmptyState, renderError } from "../components/controls.js";

const FACT_VERBS = {
  accept: "Keep",
  reject: "Remove",
  negativeVerdict: "remove",
  pastTense: { accepted: "kept", rejected: "removed" },
};
const DUPLICATE_VERBS = {
  accept: "Same",
  reject: "Different",
  negativeVerdict: "reject",
  pastTense: { accepted: "same", rejected: "different" },
};
const AUDIT_KINDS = new Map([
  [
    "implausible",
    ["Implausible", "Facts that a model finds unlikely when it has not trained on them.", FACT_VERBS],
  ],
  ["duplicate", ["Duplicates", "Pairs of terms that may mean the same.", DUPLICATE_VERBS]],
  ["cycle", ["Cycles", "Links that make a term its own ancestor.", FACT_VERBS]],
  ["disjoint", ["Disjoint", "Links that contradict a disjointness axiom.", FACT_VERBS]],
  ["redundant", ["Redundant", "Links that follow from others.", FACT_VERBS]],
]);
const POLL_INTERVAL_MS = 1500;

export function renderAuditView(urlParameters, signal) {
  const kind = AUDIT_KINDS.has(urlParameters.get("kind")) ? urlParameters.get("kind") : "implausible";
  const [, summary, verbs] = AUDIT_KINDS.get(kind);
  const container = h("div.fill", h("p.loading", "Looking…"));

  async function loadFindings(start = false) {
    try {
      let state = kind === "implausible" ? await callApi("audit", { start }, signal) : "ready";
      if (state === "idle")
        return setChildren(
          container,
          renderStartPrompt(() => loadFindings(true)),
        );
      if (state === "running") setChildren(container, renderRunningNotice());
      while (state === "running")
        state = await sleep(POLL_INTERVAL_MS).then(() => callApi("audit", {}, signal));
      if (state === "idle") return loadFindings();
      const emptyState = renderEmptyState("None found", h("p", "The audit has no doubts of this kind."));
      const options = { filter: { doubt: kind, status: "pending" }, verbs, emptyState, onShow, signal };
      setChildren(container, await createReviewer({ ...options, start: getPosition(urlParameters) }));
      if (document.activeElement.matches("body, main")) blurField();
    } catch (error) {
      if (!signal.aborted)
        setChildren(container, h("div.page", renderError("No audit.", error.message, loadFindings)));
    }
  }

  function onShow(candidate) {
    setPosition(urlParameters, candidate);
    storeViewState("doubts", urlParameters, signal);
  }

  loadFindings();
  const tabs = [...AUDIT_KINDS].map(([tabKind, [title]]) =>
    h("a", { href: `#doubts?kind=${tabKind}`, "aria-current": tabKind === kind && "true" }, title),
  );
  return h("div.fill", h("div.filters.kinds", h("div.segments", tabs), h("p.muted", summary)), container);
}

function renderStartPrompt(onclick) {
  const text =
    "Each fact is scored by a model that did not train on it. Training those takes from seconds to minutes, and the result is kept.";
  return renderEmptyState(
    "Find implausible facts",
    h("p", text),
    h("button.primary", { onclick }, "Start the audit"),
  );
}

function renderRunningNotice() {
  return renderEmptyState(
    "The audit is running",
    h("p", "You can go on reviewing in the other tabs."),
    h("p.loading", "Training…"),
  );
}
