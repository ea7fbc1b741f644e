// Renders a subgraph as a diagram of boxes, with parents above their children.

import { setChildren, h, svg } from "../dom.js";
import { renderLabel, getTermUrl } from "../format.js";
import { computeLayout } from "./layout.js";

const BOX_HEIGHT = 36;
const ARROW_LENGTH = 6;

/** Return an element that renders the subgraph once it has a width, and again whenever the width changes. */
export function createDiagram({ nodes, edges }) {
  const element = h("div.diagram");
  let renderedWidth = 0;
  const observer = new ResizeObserver(([{ contentRect }]) => {
    if (!element.isConnected) return observer.disconnect();
    if (contentRect.width !== renderedWidth)
      renderDiagram(element, nodes, edges, (renderedWidth = contentRect.width));
  });
  // The probe has no height, so rendering does not trigger the observer again.
  const widthProbe = h("div");
  observer.observe(widthProbe);
  return h("div", widthProbe, element);
}

function renderDiagram(element, nodes, edges, width) {
  const rowCount = computeLayout(nodes, edges, width);
  const rowPitch = BOX_HEIGHT + (rowCount > 4 ? 24 : 34);
  const getTop = (point) => point.row * rowPitch;
  element.style.height = `${(rowCount - 1) * rowPitch + BOX_HEIGHT}px`;
  const boxes = nodes.map(({ term, role, row, x, width }) => {
    const style = {
      left: `${x - width / 2}px`,
      top: `${getTop({ row })}px`,
      width: `${width}px`,
      height: `${BOX_HEIGHT}px`,
    };
    return h(`a.box.${role}`, { href: getTermUrl(term), title: term.label, style }, renderLabel(term));
  });
  setChildren(
    element,
    svg(
      "svg",
      { "aria-hidden": "true" },
      edges.map((edge) => renderEdge(edge, getTop)),
    ),
    boxes,
  );
}

function renderEdge(edge, getTop) {
  const { points, kind } = edge;
  const isUp = edge.to.row < edge.from.row;
  const getEntryY = (point) => getTop(point) + (isUp ? BOX_HEIGHT : 0);
  const getExitY = (point) => getTop(point) + (isUp ? 0 : BOX_HEIGHT);
  const arrowOffset = isUp ? ARROW_LENGTH : -ARROW_LENGTH;
  let [x, y] = [getPortX(edge.from, edge), getExitY(edge.from)];
  let path = `M${x} ${y}`;
  for (const point of points.slice(1)) {
    const toX = point.isBend ? point.x : getPortX(point, edge);
    const toY = getEntryY(point) + (point.isBend ? 0 : arrowOffset);
    path += `C${x} ${(y + toY) / 2} ${toX} ${(y + toY) / 2} ${toX} ${toY}`;
    [x, y] = [toX, point.isBend ? getExitY(point) : toY];
    path += `V${y}`;
  }
  const arrowhead = svg("path.arrowhead", { d: `M${x - 4} ${y}h8l-4 ${-arrowOffset}z` });
  return svg(`g.${kind}`, svg("path", { d: path }), arrowhead);
}

/** Return the x coordinate at which `edge` meets `box`. Edges on one side are ordered by their other end. */
function getPortX(box, edge) {
  const incidence = box.incidences.find((candidate) => candidate.edge === edge);
  const sameSide = box.incidences
    .filter(({ other }) => other.row === incidence.other.row)
    .sort((a, b) => a.other.x - b.other.x);
  return (
    box.x +
    (sameSide.indexOf(incidence) - (sameSide.length - 1) / 2) *
      Math.min(22, box.width / (sameSide.length + 1))
  );
}
