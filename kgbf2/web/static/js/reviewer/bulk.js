// The bulk-accept dialog. Only candidates that are listed and checked are sent.

import { callApi } from "../api.js";
import { setChildren, h } from "../dom.js";
import { bindDraft, deleteDraft, getDraftComment, readLinkDraft } from "../drafts.js";
import { renderField } from "../components/controls.js";
import { createDecisionDialog } from "../components/decision-dialog.js";
import {
  formatCount,
  renderLabel,
  formatPercent,
  pluralize,
  renderStatement,
  toPercent,
  toTriple,
} from "../format.js";
import { isMove } from "./card.js";

const MAX_CANDIDATES = 500;
const DRAFT_KEY = "bulk";

export async function acceptInBulk(filter, currentCandidate) {
  const page = await callApi("queue", { filter: { ...filter, status: "pending" }, limit: MAX_CANDIDATES });
  const hasProbabilities = currentCandidate.probability != null;
  const range = hasProbabilities
    ? { max: 100, value: toPercent(currentCandidate.probability) }
    : { max: MAX_CANDIDATES, value: 10 };
  const thresholdInput = h("input", {
    type: "number",
    min: 0,
    ...range,
    required: true,
    oninput: renderList,
    autofocus: true,
  });
  const commentInput = bindDraft(h("input", { placeholder: "Optional" }), DRAFT_KEY, "comment");
  const [list, overflowNotice] = [h("ul.checklist"), h("p.muted")];
  const unchecked = new Set(page.candidates.filter((candidate) => readLinkDraft(candidate).isSkipped));
  const isWithinThreshold = (candidate, index) =>
    hasProbabilities
      ? toPercent(candidate.probability ?? 0) >= thresholdInput.valueAsNumber
      : index < thresholdInput.valueAsNumber;
  const getListed = () => page.candidates.filter(isWithinThreshold);
  const getSelected = () => getListed().filter((candidate) => !unchecked.has(candidate));
  const dialog = createDecisionDialog({
    title: "Accept in bulk",
    method: "accept_all",
    getButtonText: () => `Accept ${pluralize(getSelected().length, "link")}`,
    getParameters: () => ({
      choices: getSelected().map((candidate) => ({
        link: toTriple(candidate),
        model: candidate.model,
        move: isMove(candidate),
        comment: getDraftComment(candidate),
      })),
      comment: commentInput.value.trim() || null,
    }),
  });

  function renderRow(candidate) {
    const onchange = ({ target }) => (
      unchecked[target.checked ? "delete" : "add"](candidate),
      updateButton()
    );
    const { comment, isSkipped } = readLinkDraft(candidate);
    return h(
      "li",
      h(
        "label",
        h("input", { type: "checkbox", checked: !unchecked.has(candidate), onchange }),
        h(
          "span",
          renderStatement(candidate, renderLabel),
          isMove(candidate) &&
            h("small", "replaces ", candidate.replaces.map(({ label }) => label).join(", ")),
          comment && h("small", h("q", comment)),
        ),
        isSkipped && h("span.chip", "Skipped"),
        candidate.probability != null && h("span.metric", formatPercent(candidate.probability)),
      ),
    );
  }

  function updateButton() {
    dialog.resetWarnings();
    dialog.button.disabled = !getSelected().length;
  }

  function renderList() {
    setChildren(list, getListed().map(renderRow));
    setChildren(
      overflowNotice,
      page.later > 0 &&
        getListed().length === MAX_CANDIDATES &&
        `These are the first ${formatCount(MAX_CANDIDATES)}. Repeat for more.`,
    );
    updateButton();
  }

  renderList();
  // Only the button accepts. Enter in a field is how a curator applies a threshold, before reading the list.
  const onkeydown = (event) => event.key === "Enter" && event.preventDefault();
  const savedBatch = await dialog.open(
    h(
      "p.muted",
      "The pending candidates that pass your filters. Those that you skipped are unticked. " +
        "One undo reverts all.",
    ),
    h(
      "div.stack",
      { onkeydown },
      h(
        "div.pair",
        renderField(hasProbabilities ? "Least probability, %" : "How many, from the top", thresholdInput),
        renderField("Comment", commentInput),
      ),
      list,
    ),
    overflowNotice,
  );
  if (savedBatch) deleteDraft(DRAFT_KEY);
  return savedBatch;
}
