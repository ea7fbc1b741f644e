// The filters of the queue: their URL parameters, and the controls that display them.

import { overview } from "../api.js";
import { setChildren, h } from "../dom.js";
import { blurField } from "../shortcuts.js";
import { renderField, getRelationOptions, renderSelect } from "../components/controls.js";
import { createTermPicker } from "../components/picker.js";
import { capitalize } from "../format.js";

export const TERM_FILTERS = ["branch", "term"];
const STATUSES = ["pending", "accepted", "rejected", "unsure", "disputed", "any"];
const TEXT_FILTERS = ["relation", "model", ...TERM_FILTERS];
const OPEN_BOUNDS = { least: 0, most: 100 };
const FILTER_NAMES = ["status", ...TEXT_FILTERS, ...Object.keys(OPEN_BOUNDS)];

/** Return a copy of `parameters` with whole percentages, and without invalid and default values. */
export function normalizeParameters(parameters) {
  const normalized = new URLSearchParams([...parameters].filter(([, value]) => value));
  if (!STATUSES.slice(1).includes(normalized.get("status"))) normalized.delete("status");
  for (const [name, openBound] of Object.entries(OPEN_BOUNDS)) {
    const percent = Math.min(100, Math.max(0, Math.round(normalized.get(name) ?? NaN)));
    if (Number.isNaN(percent) || percent === openBound) normalized.delete(name);
    else normalized.set(name, percent);
  }
  return normalized;
}

/** Convert normalized `parameters` to the server's `Filter`. A bound includes all that rounds to it. */
export function toFilter(parameters) {
  const status = parameters.get("status") ?? "pending";
  const toBound = (name, margin) =>
    parameters.has(name) ? (Number(parameters.get(name)) + margin) / 100 : null;
  return {
    ...Object.fromEntries(TEXT_FILTERS.map((name) => [name, parameters.get(name)])),
    status: status === "any" ? null : status,
    least: toBound("least", -0.5),
    most: toBound("most", 0.5 - 1e-9),
  };
}

/**
 * `onChange(name, value, shouldBlur)` requests a filter, and resolves when it has been applied or has failed.
 * Apart from a field that is being edited, the controls display what `showApplied` received last.
 */
export function createFilterBar(initialParameters, onChange) {
  const [controls, pickers] = [{}, {}];
  let applied = { parameters: initialParameters, terms: {} };
  let requestCount = 0;
  // After a pointer selection, focus returns to the candidate. With the keyboard, it stays in the field.
  let isPointerInput = false;

  async function requestFilter(name, value, shouldBlur) {
    requestCount++;
    await onChange(name, value, shouldBlur);
    requestCount--;
    updateControls();
  }

  function updateControls(editedElement = document.activeElement) {
    if (requestCount) return;
    const { parameters, terms } = applied;
    for (const [name, control] of Object.entries(controls)) {
      if (control !== editedElement || control.matches("select"))
        control.value = parameters.get(name) ?? (name === "status" ? "pending" : "");
    }
    for (const [name, picker] of Object.entries(pickers))
      if (picker.input !== editedElement) picker.setTerm(terms[name] ?? null);
    const filterCount = FILTER_NAMES.filter((name) => parameters.has(name)).length;
    setChildren(toggleButton, "Filters", filterCount > 0 && ` (${filterCount})`);
  }

  function renderSelectField(name, options) {
    const onchange = ({ target }) => requestFilter(name, target.value, isPointerInput);
    controls[name] = renderSelect(options, initialParameters.get(name), { onchange });
    return renderField(capitalize(name), controls[name]);
  }

  function renderBoundInput(name) {
    return (controls[name] = h("input", {
      type: "number",
      min: 0,
      max: 100,
      placeholder: OPEN_BOUNDS[name],
      "aria-label": `${capitalize(name)} probability, %`,
      onchange: ({ target }) => requestFilter(name, target.value, false),
      onkeydown: (event) => event.key === "Enter" && blurField(),
    }));
  }

  function renderTermField(name) {
    pickers[name] = createTermPicker({
      label: capitalize(name),
      placeholder: "Any",
      onPick: (term) => requestFilter(name, term.id, true),
      onClear: () => requestFilter(name, "", false),
    });
    return renderField(capitalize(name), pickers[name].element);
  }

  const setOpen = (isOpen) => (toggleButton.ariaExpanded = element.classList.toggle("open", isOpen));
  const toggleButton = h("button.toggle", {
    "aria-expanded": "false",
    onclick: () => setOpen(!element.classList.contains("open")),
  });
  const element = h(
    "div.filters",
    {
      role: "group",
      "aria-label": "Filters",
      onpointerdown: () => (isPointerInput = true),
      onkeydown: () => (isPointerInput = false),
      onfocusout: ({ relatedTarget }) => updateControls(relatedTarget),
    },
    toggleButton,
    renderSelectField(
      "status",
      STATUSES.map((status) => [status, capitalize(status)]),
    ),
    renderSelectField("relation", [["", "Any"], ...getRelationOptions(overview.predicted_relations)]),
    renderTermField("branch"),
    initialParameters.has("term") && renderTermField("term"),
    renderSelectField("model", [["", "Any"], ...overview.predicting_models.map((model) => [model, model])]),
    h(
      "div.field",
      h("span", "Probability"),
      h("div.range", renderBoundInput("least"), "–", renderBoundInput("most"), "%"),
    ),
  );
  return {
    element,
    focus: () => (setOpen(true), controls.status.focus()),
    /** `terms` has the term of each of the `TERM_FILTERS` in `parameters`. */
    showApplied(parameters, terms) {
      applied = { parameters, terms };
      updateControls();
    },
  };
}
