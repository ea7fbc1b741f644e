// The verdict buttons and the comment field of the current candidate.

import { h } from "../dom.js";
import { readLinkDraft, updateLinkDraft } from "../drafts.js";
import { blurField } from "../shortcuts.js";
import { renderShortcutButton } from "../components/controls.js";

export function createActionBar(verbs, commands, { bulk }) {
  let candidate = null;
  const renderButton = (selector, text, key) =>
    renderShortcutButton(selector, text, key, commands[key.toLowerCase()]);
  const verdictButtons = [
    renderButton("button.accept", verbs.accept, "A"),
    renderButton("button.reject", verbs.reject, "R"),
    renderButton("button", "Unsure", "U"),
  ];
  const commentInput = h("input", {
    "aria-label": "Comment",
    "aria-keyshortcuts": "C",
    placeholder: "Comment",
    oninput: () => updateLinkDraft(candidate, { comment: commentInput.value }),
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && blurField(),
  });
  const element = h(
    "div.actions",
    h("div.verdicts", verdictButtons, renderButton("button.repeatable", "Skip", "S")),
    h("div.comment", commentInput, h("kbd", { "aria-hidden": "true" }, "C")),
    renderButton("button.subtle", verbs.negativeVerdict === "remove" ? "Move" : "Correct", "E"),
    bulk && renderButton("button.subtle", "Bulk", "B"),
  );
  return {
    element,
    commentInput,
    /** `savedComment` is that of the curator's verdict on `newCandidate`. A draft takes precedence. */
    setCandidate(newCandidate, savedComment) {
      candidate = newCandidate;
      element.hidden = !newCandidate;
      const comment = (newCandidate && readLinkDraft(newCandidate).comment) ?? savedComment ?? "";
      if (commentInput.value !== comment) commentInput.value = comment;
    },
    setReady(isReady) {
      for (const button of verdictButtons) button.ariaDisabled = !isReady;
    },
  };
}
