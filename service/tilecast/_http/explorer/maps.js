// The two maps, which the server draws, and the pointer that ties them together.

import { byId } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const sides = ["source", "target"].map((role, number) => ({
  number,
  section: byId(role),
  map: byId(role).querySelector(".map"),
  output: byId(`${role}-offset`),
  position: null, // Of the pointer, in `panel.cells`.
}));
let view;

export const mapWidth = () => sides[0].map.clientWidth;

/** `at` is the index of an element to point at, if any. */
export function showMaps(newView, at) {
  view = newView;
  for (const side of sides) {
    const panel = (side.panel = view.panels[side.number]);
    side.section.querySelector(".title").textContent = panel.title;
    side.section.querySelector(".summary").textContent = panel.summary;
    side.section.querySelector(".formula").textContent = panel.formula.join("\n");
    side.svg = new DOMParser().parseFromString(panel.svg, "image/svg+xml").documentElement;
    side.pointer = side.svg.appendChild(document.createElementNS(SVG, "rect"));
    side.pointer.classList.add("pointer");
    side.map.replaceChildren(side.svg);
    side.map.hidden = !panel.cells.length;
    side.perGrid = panel.cells.length / panel.corners.length;
  }
  const position = sides[0].panel.cells.findIndex(([, index]) => at !== null && index === at);
  point(sides[0], position < 0 ? null : position);
}

function point(side, position) {
  const [offset, index, ...offsets] = side.panel.cells[position] ?? [];
  if (index === undefined) offsets[side.number] = offset;
  for (const each of sides) {
    const own = offsets[each.number];
    const found = each.panel.cells.findIndex(([candidate]) => candidate === own);
    movePointer(each, found < 0 ? null : found);
    each.output.textContent = own === undefined ? "–" : describeOffset(own, each.panel.bits);
  }
  byId("element").classList.toggle("idle", position === null);
  byId("element").textContent =
    position === null ? "Point at a cell" : describeElement(index, side);
}

function describeElement(index, side) {
  if (index === undefined) return side.number ? "padding, written as zero" : "padding, never read";
  const positions = index.split(",");
  return view.axes.map((name, axis) => `${name}=${positions[axis]}`).join(" ") || "the scalar";
}

function describeOffset(offset, bits) {
  const bit = BigInt(offset) * BigInt(bits);
  const nibble = bits === 4 ? `, ${bit % 8n ? "high" : "low"} half` : "";
  return `${offset} (byte ${bit / 8n}${nibble})`;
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

for (const side of sides) {
  const follow = (event) => {
    const position = positionUnder(side, event);
    if (position !== null && position !== side.position) point(side, position);
  };
  side.map.addEventListener("pointermove", follow);
  side.map.addEventListener("pointerdown", follow);
  side.map.addEventListener("focus", () => point(side, side.position ?? 0));
  side.map.addEventListener("keydown", (event) => step(side, event));
}
