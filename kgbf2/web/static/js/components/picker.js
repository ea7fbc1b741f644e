// An autocomplete field for terms.

import { callApi, createSignalFactory } from "../api.js";
import { setChildren, h } from "../dom.js";
import { renderLabel, renderMessage, renderTermId } from "../format.js";

let pickerCount = 0;

/** `onPick` is called with the selected term, and `onClear` when the field is emptied. */
export function createTermPicker({ label, placeholder = "", hint = null, term = null, onPick, onClear }) {
  const id = `picker-${++pickerCount}`;
  const createSignal = createSignalFactory();
  const list = h("ul.matches", { id, role: "listbox", "aria-label": "Matching terms", hidden: true });
  const input = h("input", {
    role: "combobox",
    "aria-label": label,
    "aria-controls": id,
    "aria-autocomplete": "list",
    "aria-expanded": "false",
    autocomplete: "off",
    spellcheck: "false",
    placeholder,
    value: term?.label,
    oninput: () => (pendingSearch = searchTerms()),
    onfocus: () => input.select(),
    onblur: closeList,
    onkeydown,
  });
  const element = h("div.picker", input, hint && h("kbd", { "aria-hidden": "true" }, hint), list);
  const picker = { element, input, term, setTerm, clear: () => setTerm(null) };
  let matches = [];
  let activeIndex = 0;
  let pendingSearch = null;

  async function searchTerms() {
    const signal = createSignal();
    picker.term = null;
    if (!input.value.trim()) {
      closeList();
      return onClear?.();
    }
    let message = "No term has such a name or id.";
    try {
      matches = await callApi("search", { text: input.value }, signal);
    } catch (error) {
      signal.throwIfAborted();
      [matches, pendingSearch] = [[], null];
      message = [renderMessage(error.message), " Press Enter to retry."];
    }
    setChildren(list, matches.length ? matches.map(renderOption) : h("li.none", message));
    setOpen(true);
    highlightOption(0);
  }

  function renderOption({ term, synonym }, index) {
    const onmousedown = (event) => (event.preventDefault(), pickTerm(term));
    return h(
      "li",
      { id: `${id}-${index}`, role: "option", onmousedown, onmousemove: () => highlightOption(index) },
      h(
        "div",
        h("strong", renderLabel(term)),
        " ",
        renderTermId(term),
        term.obsolete && h("span.chip", "Obsolete"),
      ),
      h("small", synonym && [h("em", synonym), " · "], term.description),
    );
  }

  async function onkeydown(event) {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && !picker.term && input.value.trim() && !event.isComposing) {
      event.preventDefault();
      await (pendingSearch ??= searchTerms()); // Enter must not select a match for outdated input.
      if (matches[activeIndex]) pickTerm(matches[activeIndex].term);
    } else if (!list.hidden && offset) {
      event.preventDefault();
      highlightOption((activeIndex + offset + matches.length) % matches.length);
    } else if (!list.hidden && event.key === "Escape") {
      event.preventDefault();
      closeList();
    }
  }

  function highlightOption(index) {
    activeIndex = index;
    [...list.querySelectorAll("[role=option]")].forEach(
      (item, itemIndex) => (item.ariaSelected = itemIndex === index),
    );
    input.setAttribute("aria-activedescendant", `${id}-${index}`);
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function pickTerm(selectedTerm) {
    setTerm(selectedTerm);
    onPick?.(selectedTerm);
  }

  function setTerm(selectedTerm) {
    picker.term = selectedTerm;
    input.value = selectedTerm?.label ?? "";
    closeList();
  }

  function closeList() {
    createSignal();
    pendingSearch = null;
    setOpen(false);
    input.removeAttribute("aria-activedescendant");
  }

  function setOpen(isOpen) {
    list.hidden = !isOpen;
    input.ariaExpanded = isOpen;
  }

  return picker;
}
