// Unsaved input, kept in `localStorage` so that it survives navigation and reloads.

import { toTriple } from "./format.js";

export const readDraft = (key) => JSON.parse(localStorage.getItem(`draft:${key}`)) ?? {};
export const deleteDraft = (key) => localStorage.removeItem(`draft:${key}`);

/** Merge `fields` into the draft `key`. A field that is undefined is deleted. */
export function updateDraft(key, fields) {
  const text = JSON.stringify({ ...readDraft(key), ...fields });
  if (text === "{}") deleteDraft(key);
  else localStorage.setItem(`draft:${key}`, text);
}

/** Initialize `input` from the field `name` of the draft `key`, and store each edit there. */
export function bindDraft(input, key, name, defaultValue = "") {
  input.value = readDraft(key)[name] ?? defaultValue ?? "";
  input.addEventListener("input", () => updateDraft(key, { [name]: input.value }));
  return input;
}

/**
 * The draft of a link has the fields `comment`, `savedComment` (the last `comment` that was saved),
 * `keepsParents` and `isSkipped`.
 */
export const getLinkKey = (link) => JSON.stringify(toTriple(link));
export const readLinkDraft = (link) => readDraft(getLinkKey(link));
export const updateLinkDraft = (link, fields) => updateDraft(getLinkKey(link), fields);

/** Return the comment to send with a verdict on `link`. Null keeps the comment that is saved. */
export const getDraftComment = (link) => readLinkDraft(link).comment?.trim() ?? null;

/** Delete the drafts that the `entries` of a stored batch contain. Text that was typed since then stays. */
export function releaseDrafts(entries) {
  for (const entry of entries.filter(({ relation }) => relation)) {
    const comment = getDraftComment(entry);
    const isSaved = comment !== null && (entry.comment ?? "").startsWith(comment);
    updateLinkDraft(entry, {
      isSkipped: undefined,
      ...(isSaved && { comment: undefined, savedComment: comment || undefined }),
    });
  }
}

/** Turn the comments of an undone batch into drafts again. One that a bulk selection shares is left out. */
export function restoreDrafts(entries) {
  const isBulk = entries.some(({ head }) => head.id !== entries[0].head.id);
  for (const entry of (isBulk ? entries : entries.slice(0, 1)).filter(({ relation }) => relation)) {
    const { comment, savedComment } = readLinkDraft(entry);
    const undoneComment = entry.comment && (isBulk ? savedComment : entry.comment);
    if (comment === undefined && undoneComment) updateLinkDraft(entry, { comment: undoneComment });
  }
}
