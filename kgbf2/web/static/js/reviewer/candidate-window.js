// The window of the queue that the sidebar lists: the next page, and recently skipped or decided candidates.

import { callApi } from "../api.js";
import { isSameLink, toTriple } from "../format.js";

const MAX_RETAINED = 60;

export class CandidateWindow {
  candidates = [];
  page = null;

  constructor(filter, signal) {
    Object.assign(this, { filter, signal });
  }

  /** Load the page that begins at the link `start`, or `after` it. Returns its first candidate. */
  async loadPage(start = null, after = false) {
    const request = { filter: this.filter, start, after, refresh: !this.page };
    const page = await callApi("queue", request, this.signal);
    const [first] = page.candidates;
    const isBeforePage = (candidate) => !first || candidate.position < first.position;
    const isInPage = (candidate) => page.candidates.some((other) => isSameLink(other, candidate));
    const previous = start && page.edition === this.page?.edition ? this.candidates : [];
    // After a reordering, only the candidates up to `start` still have their positions.
    const isReordered = page.ordering !== this.page?.ordering;
    const isStart = (candidate) => toTriple(candidate).every((part, index) => part === start[index]);
    const retained = (isReordered ? previous.slice(0, previous.findIndex(isStart) + 1) : previous).filter(
      (candidate) =>
        !isInPage(candidate) && (isBeforePage(candidate) || (candidate.isModified && !isReordered)),
    );
    this.candidates = [...retained.slice(-MAX_RETAINED), ...page.candidates].sort(
      (a, b) => a.position - b.position,
    );
    this.page = page;
    return first;
  }

  loadPageAfter(candidate) {
    return this.loadPage(toTriple(candidate), true);
  }

  /** Return the candidate `offset` positions from `candidate`, loading the next page if needed. */
  async getNeighbor(candidate, offset) {
    const index = candidate ? this.candidates.indexOf(candidate) : this.candidates.length;
    const neighbor = this.candidates[index + offset];
    return (
      neighbor ?? (offset > 0 && candidate && this.page.later ? this.loadPageAfter(candidate) : undefined)
    );
  }

  findCandidate(link) {
    return this.candidates.find((candidate) => isSameLink(candidate, link));
  }

  /** Update the statuses of listed candidates from the `entries` of a saved batch. */
  applyEntries(entries) {
    for (const entry of entries.filter(({ relation }) => relation)) {
      const status = entry.status === "removed" ? "rejected" : entry.status;
      Object.assign(this.findCandidate(entry) ?? {}, { status, isModified: true });
    }
  }

  /** Return the number of matching candidates that precede the window. */
  countEarlier() {
    const matchesFilter = (candidate) => !this.filter.status || candidate.status === this.filter.status;
    const [first] = this.page.candidates;
    const listed = this.candidates.filter(
      (candidate) => matchesFilter(candidate) && (!first || candidate.position < first.position),
    );
    return Math.max(0, this.page.earlier - listed.length);
  }
}
