// The dialogs that correct, move, add or remove a link.

import { overview } from "../api.js";
import { setChildren, h } from "../dom.js";
import { bindDraft, deleteDraft, getDraftComment, getLinkKey } from "../drafts.js";
import { renderLabel, renderStatement, SYNONYM_RELATIONS, toTriple } from "../format.js";
import { renderField, getRelationOptions, renderSelect } from "./controls.js";
import { createDecisionDialog } from "./decision-dialog.js";
import { createTermPicker } from "./picker.js";

/** `opinion` is the curator's saved verdict on `link`, if there is one. */
export function correctLink(link, opinion = null) {
  return openLinkEditor({
    title: "Correct the link",
    intro: renderIntro("Rejects", link, opinion),
    initialLink: { ...link, ...opinion?.correction },
    commentInput: createCommentInput(getLinkKey(link), opinion),
    method: "correct",
    buildParameters: (fields) => ({ link: toTriple(link), model: link.model, ...fields }),
  });
}

export function moveLink(link, opinion = null) {
  return openLinkEditor({
    title: "Move the link",
    intro: renderIntro("Removes", link, opinion),
    initialLink: { ...link, tail: link.suggestion ?? link.tail, ...opinion?.correction },
    commentInput: createCommentInput(getLinkKey(link), opinion),
    method: "move",
    buildParameters: (fields) => ({ link: toTriple(link), ...fields }),
    isChecked: Boolean(link.suggestion),
  });
}

export async function addLink(head) {
  const draftKey = `new link:${head.id}`;
  const savedBatch = await openLinkEditor({
    title: "Add a link",
    intro: "It is recorded as accepted by you.",
    initialLink: { head, relation: overview.upward, tail: null },
    commentInput: createCommentInput(draftKey),
    method: "decide",
    buildParameters: ({ relation, tail, comment }) => ({
      link: [head.id, relation, tail],
      verdict: "accept",
      comment,
    }),
  });
  if (savedBatch) deleteDraft(draftKey);
  return savedBatch;
}

export function removeLink(link) {
  const dialog = createDecisionDialog({
    title: "Remove the link",
    method: "decide",
    getParameters: () => ({ link: toTriple(link), verdict: "remove", comment: getDraftComment(link) }),
    getButtonText: () => "Remove",
    buttonClass: "reject",
  });
  dialog.checkInput();
  return dialog.open(
    h("p.subject", renderStatement(link, renderLabel)),
    renderField("Comment", createCommentInput(getLinkKey(link))),
  );
}

function renderIntro(verb, link, opinion) {
  const earlier = opinion?.correction && renderStatement({ ...link, ...opinion.correction }, renderLabel);
  return [
    `${verb} `,
    renderStatement(link, renderLabel),
    " and accepts this in its place.",
    earlier && [" It replaces your correction, ", earlier, "."],
  ];
}

/** The field's `defaultValue` is the saved comment, which only a curator who saw it can delete. */
const createCommentInput = (draftKey, opinion = null) =>
  bindDraft(
    h("input", { placeholder: "Optional", value: opinion?.comment }),
    draftKey,
    "comment",
    opinion?.comment,
  );

function openLinkEditor({ title, intro, initialLink, commentInput, method, buildParameters, isChecked }) {
  const dialog = createDecisionDialog({
    title,
    method,
    getButtonText: () => "Save",
    getParameters: () =>
      tail.term
        ? buildParameters({
            relation: relation.value,
            tail: tail.term.id,
            comment: commentInput.value.trim() || (commentInput.defaultValue ? "" : null),
          })
        : "Choose the tail from the list of matching terms.",
  });
  const definition = h("p.definition", initialLink.tail?.description);
  const options = getRelationOptions();
  if (initialLink.head.is_phrase) options.push(...getRelationOptions(SYNONYM_RELATIONS));
  const relation = renderSelect(options, initialLink.relation, { onchange: dialog.checkInput });
  const tail = createTermPicker({
    label: "Tail",
    placeholder: "Type a name or an id",
    term: initialLink.tail,
    onPick: (term) => (setChildren(definition, term.description), dialog.checkInput()),
  });
  tail.input.autofocus = true;
  tail.input.addEventListener("input", () => (setChildren(definition), dialog.resetWarnings()));
  (isChecked ? dialog.checkInput : dialog.resetWarnings)();
  return dialog.open(
    h("p.muted", intro),
    h("p.subject", renderLabel(initialLink.head)),
    h("div.pair", renderField("Relation", relation), renderField("Tail", tail.element)),
    definition,
    renderField("Comment", commentInput),
  );
}
