// Layered graph layout: edges point upwards, and barycenter sweeps reduce crossings.

const GAP = 10;
const MAX_NODE_WIDTH = 168;
const BEND_WIDTH = 8;

/**
 * Set `row`, center `x` and `width` on each of `nodes`, and `points` on each of `edges` ({from, to}):
 * the two nodes, and a bend in each row between them. Returns the number of rows.
 */
export function computeLayout(nodes, edges, width) {
  assignRows(nodes, edges);
  const rows = Array.from({ length: Math.max(...nodes.map((node) => node.row)) + 1 }, () => []);
  for (const node of nodes) rows[node.row].push(Object.assign(node, { incidences: [] }));
  for (const edge of edges) {
    const step = Math.sign(edge.to.row - edge.from.row);
    edge.points = [edge.from];
    for (let row = edge.from.row + step; row !== edge.to.row; row += step) {
      edge.points.push({ row, isBend: true, incidences: [] });
      rows[row].push(edge.points.at(-1));
    }
    edge.points.push(edge.to);
    edge.points.slice(1).forEach((point, index) => {
      point.incidences.push({ edge, other: edge.points[index] });
      edge.points[index].incidences.push({ edge, other: point });
    });
  }
  for (const row of rows) {
    const boxCount = row.filter((point) => !point.isBend).length;
    const availableWidth = (width - (row.length - 1) * GAP - (row.length - boxCount) * BEND_WIDTH) / boxCount;
    for (const point of row)
      Object.assign(point, {
        x: width / 2,
        width: point.isBend ? BEND_WIDTH : Math.min(MAX_NODE_WIDTH, availableWidth),
      });
    resolveOverlaps(row, width);
  }
  for (let iteration = 0; iteration < 8; iteration++) {
    for (const row of iteration % 2 ? rows.toReversed() : rows) {
      for (const point of row)
        if (point.incidences.length) point.x = computeMean(point.incidences.map(({ other }) => other.x));
      resolveOverlaps(
        row.sort((first, other) => first.x - other.x),
        width,
      );
    }
  }
  const allPoints = rows.flat();
  const left = Math.min(...allPoints.map((point) => point.x - point.width / 2));
  const right = Math.max(...allPoints.map((point) => point.x + point.width / 2));
  for (const point of allPoints) point.x += (width - left - right) / 2;
  return rows.length;
}

/** Assign each node a row below all its parents. The last edge of a cycle is left pointing down. */
function assignRows(nodes, edges) {
  const parents = new Map(nodes.map((node) => [node, []]));
  const canReach = (node, target) =>
    node === target || parents.get(node).some((parent) => canReach(parent, target));
  for (const { from, to } of edges) if (!canReach(to, from)) parents.get(from).push(to);
  const getDepth = (node) => Math.max(-1, ...parents.get(node).map(getDepth)) + 1;
  for (const node of nodes) node.row = getDepth(node);
  for (const node of nodes.toSorted((first, other) => other.row - first.row)) {
    const children = nodes.filter((child) => parents.get(child).includes(node));
    if (children.length) node.row = Math.min(...children.map((child) => child.row)) - 1;
  }
}

/** Shift the points of `row` minimally so that they do not overlap and stay within `width`. */
function resolveOverlaps(row, width) {
  const blocks = [];
  for (const point of row) {
    let block = createBlock([point], width);
    while (blocks.length && blocks.at(-1).right + GAP > block.left) {
      block = createBlock([...blocks.pop().points, ...block.points], width);
    }
    blocks.push(block);
  }
  for (const { points, left, offsets } of blocks)
    points.forEach((point, index) => (point.x = left + offsets[index]));
}

function createBlock(points, width) {
  let span = -GAP;
  const offsets = points.map((point) => (span += GAP + point.width) - point.width / 2);
  const preferredLeft = computeMean(points.map((point, index) => point.x - offsets[index]));
  const left = Math.max(0, Math.min(preferredLeft, width - span));
  return { points, offsets, left, right: left + span };
}

const computeMean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;
