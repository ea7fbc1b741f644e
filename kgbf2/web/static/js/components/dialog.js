import { setChildren, h } from "../dom.js";
import { renderError } from "./controls.js";

/**
 * Open a modal form. `submit` receives an error callback, and closes the form by returning a result.
 * Resolves with that result, or with null if the dialog is closed without one.
 */
export function openDialog({ title, content, button = null, submit = null }) {
  const errorContainer = h("div", { role: "alert" });
  const cancelButton = h(
    "button",
    { type: "button", onclick: () => dialogElement.close() },
    button ? "Cancel" : "Close",
  );
  const form = h(
    "form",
    { onsubmit },
    h("h2", title),
    content,
    errorContainer,
    h("div.buttons", cancelButton, button),
  );
  const dialogElement = h("dialog", { "aria-label": title }, form);
  let result = null;

  async function onsubmit(event) {
    event.preventDefault();
    if (result) return;
    setChildren(errorContainer);
    result = submit((heading, text) => setChildren(errorContainer, renderError(heading, text)));
    if (await result) dialogElement.close();
    else result = null;
  }

  document.body.append(dialogElement);
  dialogElement.showModal();
  return new Promise((resolve) =>
    dialogElement.addEventListener("close", () => {
      dialogElement.remove();
      resolve(result);
    }),
  );
}
