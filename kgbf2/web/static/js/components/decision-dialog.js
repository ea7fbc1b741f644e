// A dialog that saves one batch of decisions, and first shows what the server warns of.

import { callApi, createSignalFactory } from "../api.js";
import { setChildren, h } from "../dom.js";
import { saveDecision } from "../saving.js";
import { renderError, renderWarnings } from "./controls.js";
import { openDialog } from "./dialog.js";

/**
 * Create a dialog that calls the writing `method` with `getParameters()`. While the input is incomplete, that
 * returns a message instead. `getButtonText` names the action.
 *
 * Call `resetWarnings` or `checkInput` after each change of the input that can change the warnings.
 */
export function createDecisionDialog({
  title,
  method,
  getParameters,
  getButtonText,
  buttonClass = "primary",
}) {
  const createSignal = createSignalFactory();
  const [notes, button] = [h("div", { role: "alert" }), h("button")];
  let isWarned = false;

  function showWarnings(warnings) {
    isWarned = warnings.length > 0;
    setChildren(notes, isWarned && renderWarnings(warnings));
    setChildren(button, getButtonText(), isWarned && " anyway").className = isWarned ? "reject" : buttonClass;
    return null;
  }

  function resetWarnings() {
    showWarnings([]);
    return createSignal();
  }

  const showError = (heading, text) => setChildren(notes, renderError(heading, text));

  async function checkInput() {
    const [signal, parameters] = [resetWarnings(), getParameters()];
    if (typeof parameters === "string") return;
    try {
      showWarnings((await callApi(method, { ...parameters, save: "never" }, signal)).warnings);
    } catch (error) {
      if (!signal.aborted) showError("This cannot be saved.", error.message);
    }
  }

  async function submit() {
    const parameters = getParameters();
    if (typeof parameters === "string") return void showError("Not saved.", parameters);
    createSignal();
    const save = isWarned ? "always" : "unless_warned";
    const onFailure = (heading, text) => (showWarnings([]), showError(heading, text));
    return saveDecision(method, { ...parameters, save }, { onFailure, onWarnings: showWarnings });
  }

  /** Enter in a field never confirms a warning, which the curator may not have seen yet. */
  function onkeydown(event) {
    if (!isWarned || event.key !== "Enter" || event.defaultPrevented || !event.target.matches("input"))
      return;
    event.preventDefault();
    button.focus();
  }

  return {
    button,
    checkInput,
    resetWarnings,
    /** Show the dialog with `content`. Resolves with the saved batch, or with null. */
    open: (...content) =>
      openDialog({ title, content: [h("div.stack", { onkeydown }, content), notes], button, submit }),
  };
}
