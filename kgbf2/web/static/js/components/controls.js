// Small components that several views use.

import { overview } from "../api.js";
import { h } from "../dom.js";
import { renderMessage, renderRelation } from "../format.js";

export function renderField(label, control, hint = null) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

/** `options` are [value, text] pairs. A missing `value` is appended, so that it is displayed. */
export function renderSelect(options, value, attributes = {}) {
  const isMissing = value && !options.some(([option]) => option === value);
  const allOptions = isMissing ? [...options, [value, value]] : options;
  return h(
    "select",
    attributes,
    allOptions.map(([option, text]) => h("option", { value: option, selected: option === value }, text)),
  );
}

export function getRelationOptions(ids = Object.keys(overview.relations)) {
  return ids.map((id) => [id, renderRelation(id).textContent]);
}

export function renderShortcutButton(selector, text, key, onclick) {
  const hint = h("kbd", { "aria-hidden": "true" }, key);
  return h(selector, { type: "button", "aria-keyshortcuts": key, onclick }, text, hint);
}

export function renderPanel(title, ...content) {
  return h("section.panel", { "aria-label": title }, h("h2.caps", title), content);
}

export function renderNote(kind, ...content) {
  return h(`div.note.${kind}`, content);
}

/** `retry`, if it is given, is the handler of a Retry button. */
export function renderError(heading, text, retry = null) {
  return renderNote(
    "bad",
    h("p", h("strong", heading), " ", renderMessage(text)),
    retry && h("div.buttons", h("button", { type: "button", onclick: () => retry() }, "Retry")),
  );
}

export function renderWarnings(warnings) {
  return renderNote(
    "warning",
    warnings.map((text) => h("p", text)),
  );
}

/** Render the current view again, with new data. */
export const reloadView = () => dispatchEvent(new Event("hashchange"));

export function renderEmptyState(title, ...content) {
  return h("div.empty", h("h2", title), content);
}

/** Render an empty state that lists `commands` to run, with a button that reloads the view. */
export function renderCommandHint(title, text, ...commands) {
  const reloadButton = h("button", { onclick: reloadView }, "Look again");
  return renderEmptyState(title, h("p", text), h("pre", commands.join("\n")), reloadButton);
}
