// Selects the terms and edges to display around a link or a term.

import { overview } from "../api.js";
import { formatCount } from "../format.js";

const MAX_PARENTS = 2;
const MAX_PATH_LENGTH = 2;

class SubgraphBuilder {
  nodes = new Map();
  edges = [];
  terms = new Map();
  parents = new Map();

  constructor(...terms) {
    for (const { head, tail } of terms.flatMap((term) => term.links)) {
      this.terms.set(head.id, head).set(tail.id, tail);
      this.parents.set(head.id, new Set(this.parents.get(head.id)).add(tail.id));
    }
  }

  addNode(term, role = "other") {
    if (!this.nodes.has(term.id)) this.nodes.set(term.id, { term, role });
    return this.nodes.get(term.id);
  }

  addEdge(from, to, kind) {
    if (from !== to) this.edges.push({ from, to, kind });
  }

  /** Return the shortest path from `id` to each known ancestor, in breadth-first order. */
  findAncestorPaths(id) {
    const paths = new Map([[id, [id]]]);
    for (const [currentId, path] of paths) {
      for (const parent of this.parents.get(currentId) ?? [])
        if (!paths.has(parent)) paths.set(parent, [...path, parent]);
    }
    return paths;
  }

  addParents(term, maxCount) {
    const missing = term.parents.filter((parent) => !this.nodes.has(parent.id));
    for (const parent of missing.slice(0, Math.max(0, maxCount - term.parents.length + missing.length)))
      this.addNode(parent);
  }

  addChildren(term, maxCount) {
    const missing = term.children.filter((child) => !this.nodes.has(child.id));
    const remainingCount = term.child_count - term.children.length + missing.length;
    const included = missing.slice(0, remainingCount > maxCount ? maxCount - 1 : maxCount);
    for (const child of included) this.addNode(child);
    if (remainingCount > included.length) {
      const label = `${formatCount(remainingCount - included.length)} ${included.length ? "more" : "children"}`;
      const overflowNode = { term: { id: term.id, label }, role: "overflow" };
      this.nodes.set(Symbol(), overflowNode);
      this.addEdge(overflowNode, this.addNode(term), "fact");
    }
  }

  /** Return the nodes and edges, after adding every hierarchy edge between two of the nodes. */
  buildSubgraph(isExcluded = () => false) {
    for (const [id, node] of this.nodes) {
      for (const parent of this.parents.get(id) ?? []) {
        if (this.nodes.has(parent) && !isExcluded(id, parent))
          this.addEdge(node, this.nodes.get(parent), "fact");
      }
    }
    return { nodes: [...this.nodes.values()], edges: this.edges };
  }
}

/** Select both endpoints, their parents, some children, and the paths to their lowest common ancestor. */
export function buildLinkSubgraph({ head, relation, tail }) {
  const builder = new SubgraphBuilder(head, tail);
  const endpoints = [builder.addNode(head, "head"), builder.addNode(tail, "tail")];
  const isCandidateLink = (child, parent) =>
    relation === overview.upward && child === head.id && parent === tail.id;
  if (isCandidateLink(head.id, tail.id)) builder.parents.get(head.id)?.delete(tail.id);

  const ancestorPaths = [builder.findAncestorPaths(head.id), builder.findAncestorPaths(tail.id)];
  const getPathLength = (id) => ancestorPaths[0].get(id).length + ancestorPaths[1].get(id).length;
  const [commonAncestor] = [...ancestorPaths[0].keys()]
    .filter((id) => ancestorPaths[1].has(id))
    .sort((a, b) => getPathLength(a) - getPathLength(b));
  for (const path of commonAncestor ? ancestorPaths.map((paths) => paths.get(commonAncestor).slice(1)) : []) {
    const shownIds = path.length > MAX_PATH_LENGTH ? [path[0], commonAncestor] : path;
    const nodes = shownIds.map((id) =>
      builder.addNode(builder.terms.get(id) ?? (id === head.id ? head : tail)),
    );
    if (shownIds !== path) builder.addEdge(...nodes, "far");
  }
  for (const term of [head, tail]) builder.addParents(term, MAX_PARENTS);
  if (relation === overview.upward) builder.addChildren(tail, 2);
  const subgraph = builder.buildSubgraph(isCandidateLink);
  builder.addEdge(...endpoints, "link");
  return subgraph;
}

export function buildTermSubgraph(term) {
  const builder = new SubgraphBuilder(term);
  builder.addNode(term, "head");
  builder.addParents(term, 3);
  for (const parent of term.parents.slice(0, 3)) {
    const [grandparentId] = builder.parents.get(parent.id) ?? [];
    if (grandparentId) builder.addNode(builder.terms.get(grandparentId));
  }
  builder.addChildren(term, 4);
  return builder.buildSubgraph();
}
