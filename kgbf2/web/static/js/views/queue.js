// The prediction queue and its filters. The URL stores both the filters and the current candidate.

import { showAlert, withRetry } from "../alerts.js";
import { callApi, overview, RequestRejectedError } from "../api.js";
import { createReviewer } from "../reviewer/reviewer.js";
import { setChildren, h } from "../dom.js";
import { getPosition, setPosition, storeViewState } from "../location.js";
import { blurField, registerShortcuts } from "../shortcuts.js";
import { renderEmptyState, renderCommandHint } from "../components/controls.js";
import { createFilterBar, normalizeParameters, TERM_FILTERS, toFilter } from "./filter-bar.js";

const VERBS = { accept: "Accept", reject: "Reject", negativeVerdict: "reject" };
const PREDICT_COMMAND = "kgbf2 predict --write";

export async function renderQueueView(urlParameters, signal) {
  if (!overview.predicting_models.length) {
    return overview.models.length
      ? renderCommandHint(
          "No predictions yet",
          "Store some in another terminal. This page can stay open.",
          PREDICT_COMMAND,
        )
      : renderCommandHint(
          "No model yet",
          "Train one and store its predictions, in another terminal. This page can stay open.",
          "kgbf2 train",
          PREDICT_COMMAND,
        );
  }
  const container = h("div.fill");
  const tab = document.querySelector("nav a[href^='#queue']");
  let applied = { parameters: await dropUnknownTerms(normalizeParameters(urlParameters), signal) };
  let requested = null;

  function storePosition(parameters, candidate) {
    setPosition(parameters, candidate);
    tab.setAttribute("href", `#queue?${parameters}`); // Setting `hash` would make `href` an absolute URL.
    storeViewState("queue", parameters, signal);
  }

  /** Show the queue of `parameters`. The present reviewer keeps working until the new one has loaded. */
  async function applyFilters(parameters) {
    requested?.controller.abort();
    const request = (requested = { parameters, controller: new AbortController() });
    const reviewerSignal = AbortSignal.any([signal, request.controller.signal]);
    try {
      const terms = await fetchFilterTerms(parameters, reviewerSignal);
      const reviewer = await createReviewer({
        filter: toFilter(parameters),
        start: getPosition(parameters),
        verbs: VERBS,
        emptyState: renderEmptyState(
          "Nothing matches",
          h("p", "No candidate passes these filters."),
          h("a.button", { href: "#queue" }, "Clear the filters"),
        ),
        onShow: (candidate) => storePosition(parameters, candidate),
        signal: reviewerSignal,
      });
      applied.controller?.abort();
      applied = request;
      setChildren(container, reviewer);
      filterBar.showApplied(parameters, terms);
    } finally {
      if (requested === request) requested = null;
    }
  }

  const setFilter = withRetry(async (name, value, shouldBlur) => {
    const parameters = new URLSearchParams((requested ?? applied).parameters);
    parameters.set(name, value);
    parameters.delete("at");
    await applyFilters(normalizeParameters(parameters));
    if (shouldBlur || document.activeElement === document.body) blurField();
  });

  const filterBar = createFilterBar(applied.parameters, setFilter);
  await applyFilters(applied.parameters);
  registerShortcuts({ f: filterBar.focus }, signal);
  return h("div.fill", filterBar.element, container);
}

/** Return the term of each of the `TERM_FILTERS` that `parameters` has. */
async function fetchFilterTerms(parameters, signal) {
  const terms = {};
  for (const name of TERM_FILTERS.filter((filterName) => parameters.has(filterName)))
    terms[name] = (await callApi("term", { id: parameters.get(name) }, signal)).term;
  return terms;
}

/** Delete the filters on terms that are no longer in the graph, which a bookmark or a tab's URL can have. */
async function dropUnknownTerms(parameters, signal) {
  for (const name of TERM_FILTERS.filter((filterName) => parameters.has(filterName))) {
    try {
      parameters.set(name, (await callApi("term", { id: parameters.get(name) }, signal)).term.id);
    } catch (error) {
      if (!(error instanceof RequestRejectedError)) throw error;
      parameters.delete(name);
      showAlert(`The ${name} filter was removed.`, error.message);
    }
  }
  return parameters;
}
