// The red bar that reports a failed request.

import { h, setChildren } from "./dom.js";
import { renderMessage } from "./format.js";

const alertElement = document.getElementById("alert");
let isLoadFailure = false;

export const clearAlert = () => setChildren(alertElement);

/** Show `text` after `heading`, with a button that calls `retry` if it is given. */
export function showAlert(heading, text, retry = null) {
  isLoadFailure = false;
  setChildren(
    alertElement,
    h("p", h("strong", heading), " ", renderMessage(text)),
    retry && h("button.subtle", { onclick: () => (clearAlert(), retry()) }, "Retry"),
    h("button.subtle", { onclick: clearAlert }, "Dismiss"),
  );
}

/** Report the `error` of a request that changes nothing, unless the request was aborted. */
export function showLoadFailure(error, retry = null) {
  if (error.name === "AbortError") return;
  if (error.name !== "Error") console.error(error); // A fault of the page itself, with its stack trace.
  showAlert("Something could not be loaded.", error.message, retry);
  isLoadFailure = true;
}

/** Remove the alert of `showLoadFailure`. One about an unsaved decision stays. */
export const clearLoadFailure = () => isLoadFailure && clearAlert();

/** Return a function that calls `load`, and reports a failure with a button that calls it again. */
export function withRetry(load) {
  const run = (...parameters) =>
    load(...parameters).catch((error) => showLoadFailure(error, () => run(...parameters)));
  return run;
}
