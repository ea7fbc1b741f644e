// Server API client. Each request carries the access key from the URL that `kgbf2 review` printed.

export class RequestRejectedError extends Error {}

/** Move the access key from the URL fragment to `localStorage`. */
export function storeAccessKey() {
  if (!location.hash.startsWith("#key=")) return;
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", "#queue");
}

/**
 * Call the session method `method` and return its result.
 * Throws `RequestRejectedError` only if the server is known to have changed nothing.
 */
export async function callApi(method, parameters = {}, signal = null) {
  let response, result;
  try {
    response = await fetch(`api/${method}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${localStorage.getItem("key")}`, "Content-Type": "application/json" },
      body: JSON.stringify(parameters),
      signal,
    });
    result = await response.json();
  } catch {
    signal?.throwIfAborted();
    if (!response) throw new Error("The server does not answer. Is `kgbf2 review` still running?");
    throw new Error("The server failed. Its terminal says why.");
  }
  if (response.ok) return result;
  throw new (response.status < 500 ? RequestRejectedError : Error)(result.error);
}

/** Return a factory of abort signals. Each aborts the previous one, so a stale response is discarded. */
export function createSignalFactory(parentSignal = null) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return parentSignal ? AbortSignal.any([parentSignal, controller.signal]) : controller.signal;
  };
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** The latest `overview` response: the graph's relations and models, and the curator's name. */
export const overview = {};

export const refreshOverview = async () => updateOverview(await callApi("overview"));

export function updateOverview(fields) {
  Object.assign(overview, fields);
  document.dispatchEvent(new Event("overview"));
}
