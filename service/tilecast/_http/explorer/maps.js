// The two maps, which the server draws, and the pointer that ties them together.

import { byId, make } from "./dom.js";
import { showReadout } from "./readout.js";

const SVG = "http://www.w3.org/2000/svg";
const sides = ["source", "target"].map((role, number) => ({
  number,
  section: byId(role),
  map: byId(role).querySelector(".map"),
  position: null, // Of the pointer, in `panel.cells`.
}));
let view;
let isPinned = false; // A pinned pointer stays where it is when the mouse moves on.

export const mapWidth = () => sides[0].map.clientWidth;

const parse = (svg) => new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;

export function showMaps(newView) {
  view = newView;
  for (const side of sides) {
    const panel = (side.panel = view.panels[side.number]);
    side.section.querySelector(".title").textContent = panel.title;
    side.section.querySelector(".summary").textContent = panel.summary;
    side.section.querySelector(".formula").textContent = panel.formula.join("\n");
    side.svg = parse(panel.svg);
    side.pointer = side.svg.appendChild(document.createElementNS(SVG, "rect"));
    side.pointer.classList.add("pointer");
    side.map.replaceChildren(side.svg);
    side.map.hidden = !panel.cells.length;
    side.section.querySelector(".wider").hidden = side.map.scrollWidth <= side.map.clientWidth + 4;
    side.perGrid = panel.cells.length / panel.corners.length;
  }
  showChanges();
  const position = sides[0].panel.cells.findIndex(([, index]) => index === view.at);
  pin(position >= 0 && document.activeElement === byId("at"));
  point(sides[0], position < 0 ? null : position);
  scrollToPointer(sides[0]);
}

/** What happens besides the move, and the key to the colours of shared values. */
function showChanges() {
  const lines = view.changes.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]);
  byId("changes").replaceChildren(...lines);
  byId("colour-key").replaceChildren(...(view.key ? [parse(view.key)] : []));
  byId("sharing").hidden = !lines.length;
}

function pin(on) {
  isPinned = on;
  byId("picture").classList.toggle("pinned", on);
}

function point(side, position) {
  const cell = side.panel.cells[position];
  const [, index, ...offsets] = cell ?? [];
  const other = sides[1 - side.number];
  const twin = other.panel.cells.findIndex(([offset]) => offset === offsets[other.number]);
  movePointer(side, position);
  movePointer(other, index === undefined || twin < 0 ? null : twin);
  scrollToPointer(other);
  showReadout(view, side.number, cell);
}

/** Sideways only, for a map that is wider than a phone. */
function scrollToPointer({ map, pointer, position }) {
  const x = Number(pointer.getAttribute("x"));
  const isOutside = x < map.scrollLeft || x + view.cell > map.scrollLeft + map.clientWidth;
  if (position !== null && isOutside) map.scrollLeft = x - map.clientWidth / 2;
}

function movePointer(side, position) {
  side.position = position;
  side.pointer.setAttribute("display", position === null ? "none" : "inline");
  if (position === null) return;
  const { corners, columns } = side.panel;
  const [left, top] = corners[Math.floor(position / side.perGrid)];
  const x = left + (position % columns) * view.cell;
  const y = top + Math.floor((position % side.perGrid) / columns) * view.cell;
  for (const [name, value] of Object.entries({ x, y, width: view.cell, height: view.cell })) {
    side.pointer.setAttribute(name, value);
  }
}

function positionUnder(side, event) {
  const toDrawing = side.svg.getScreenCTM().inverse();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toDrawing);
  const { corners, columns } = side.panel;
  for (const [grid, [left, top]] of corners.entries()) {
    const [column, row] = [x - left, y - top].map((pixels) => Math.floor(pixels / view.cell));
    if (column >= 0 && column < columns && row >= 0 && row < side.perGrid / columns) {
      return grid * side.perGrid + row * columns + column;
    }
  }
  return null;
}

function step(side, event) {
  if (event.key === "Escape") return pin(false);
  const { columns, cells } = side.panel;
  const from = side.position ?? 0;
  const to = {
    ArrowLeft: from - 1,
    ArrowRight: from + 1,
    ArrowUp: from - columns,
    ArrowDown: from + columns,
    PageUp: from - side.perGrid,
    PageDown: from + side.perGrid,
    Home: 0,
    End: cells.length - 1,
  }[event.key];
  if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  point(side, to in cells ? to : from);
  side.pointer.scrollIntoView({ block: "nearest" });
}

function follow(side, event) {
  const position = positionUnder(side, event);
  if (!isPinned && position !== null && position !== side.position) point(side, position);
}

/** A click pins a cell. One on the same cell, or on none, lets go. */
function click(side, event) {
  const position = positionUnder(side, event);
  pin(position !== null && !(isPinned && position === side.position));
  if (position !== null) point(side, position);
}

for (const side of sides) {
  const { map } = side;
  map.addEventListener("pointermove", (event) => follow(side, event));
  map.addEventListener("click", (event) => click(side, event));
  map.addEventListener("focus", () => {
    if (map.matches(":focus-visible")) point(side, side.position ?? 0); // Reached by the keyboard.
  });
  map.addEventListener("keydown", (event) => step(side, event));
}
