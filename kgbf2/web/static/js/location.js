// Stores the state of the current view in the URL fragment, where it survives a reload.

import { toTriple } from "./format.js";

// Safari allows 100 calls of `history.replaceState` in 30 seconds.
const MIN_WRITE_INTERVAL_MS = 310;
let lastWriteTime = -Infinity;
let timer;

/** Write `#viewName?parameters` without navigating, unless `signal` has aborted by then. */
export function storeViewState(viewName, parameters, signal) {
  const hash = `#${viewName}?${parameters}`;
  const writeState = () => {
    // A click on another tab changes the hash before `hashchange` aborts the signal.
    const currentView = location.hash.slice(1).split("?")[0] || "queue";
    if (currentView !== viewName || signal.aborted) return;
    lastWriteTime = performance.now();
    history.replaceState(null, "", hash);
  };
  clearTimeout(timer);
  const delay = lastWriteTime + MIN_WRITE_INTERVAL_MS - performance.now();
  if (delay > 0) timer = setTimeout(writeState, delay);
  else writeState();
}

/** Return the link that `setPosition` stored in `parameters`, or null. */
export const getPosition = (parameters) =>
  parameters.getAll("at").length === 3 ? parameters.getAll("at") : null;

export function setPosition(parameters, candidate) {
  parameters.delete("at");
  for (const part of candidate ? toTriple(candidate) : []) parameters.append("at", part);
}
