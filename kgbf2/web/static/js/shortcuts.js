// Single-key shortcuts. They are disabled while a form field has the focus or a dialog is open.

import { h } from "./dom.js";
import { openDialog } from "./components/dialog.js";

const REPEATABLE_KEYS = new Set(["j", "k"]);
const SHORTCUT_HELP = {
  Decide: [
    ["A", "Accept, or keep a doubtful fact"],
    ["R", "Reject, or remove a doubtful fact"],
    ["U", "Unsure"],
    ["S", "Skip"],
    ["Z", "Undo your latest decision"],
    ["Y", "Redo what you undid"],
    ["C", "Write a comment to go with the decision"],
    ["E", "Correct the relation or the tail"],
    ["P", "Change the predicate of a mapping"],
    ["B", "Accept in bulk"],
  ],
  Move: [
    ["J", "Next in the list"],
    ["K", "Previous in the list"],
    ["/", "Search for a term"],
    ["F", "Go to the filters"],
    ["1–4", "Go to a tab"],
    ["Esc", "Leave a field or a dialog"],
  ],
};

/** Bind `commands`, a map from key to handler, until `signal` aborts. */
export function registerShortcuts(commands, signal) {
  addEventListener("keydown", (event) => handleKeydown(commands, event), { signal });
}

function handleKeydown(commands, event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.defaultPrevented) return;
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("input:not([type=checkbox], [type=radio]), select, textarea")) {
    if (event.key === "Escape") blurField();
    return;
  }
  // On a non-Latin keyboard layout, use the Latin letter of the physical key.
  const key = (/^[^\p{ASCII}]$/u.test(event.key) ? event.code.replace("Key", "") : event.key).toLowerCase();
  if (!Object.hasOwn(commands, key)) return;
  event.preventDefault();
  if (!event.repeat || REPEATABLE_KEYS.has(key)) commands[key](event);
}

export function blurField() {
  (document.querySelector(".candidate-view") ?? document.querySelector("main")).focus({
    preventScroll: true,
  });
}

export function showShortcutHelp() {
  const groups = Object.entries(SHORTCUT_HELP).map(([title, keys]) =>
    h(
      "section",
      h("h3.caps", title),
      h(
        "dl",
        keys.map(([key, description]) => [h("dt", h("kbd", key)), h("dd", description)]),
      ),
    ),
  );
  openDialog({ title: "Keys", content: h("div.keys", groups) });
}
