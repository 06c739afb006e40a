// The line above the maps, which says what the pointer is on.

import { byId } from "./dom.js";

/** `cell` is one of the cells of the side that has the pointer, if any has. */
export function showReadout(view, side, cell) {
  const [offset, index, ...offsets] = cell ?? [];
  if (index === undefined) offsets[side] = offset;
  ["source", "target"].forEach((role, number) => {
    const own = offsets[number];
    byId(`${role}-offset`).textContent = own ? describeOffset(own, view.panels[number]) : "–";
  });
  const positions = index?.split(",");
  byId("element").classList.toggle("idle", !cell);
  if (!cell) byId("element").textContent = "Point at a cell";
  else if (positions) byId("element").textContent = describeElement(view, positions);
  else byId("element").textContent = describeFiller(view, side, offset);
  const uses = positions ? [...flips(view, positions), ...values(view, offsets.slice(2))] : [];
  byId("uses").hidden = !view.operands.length && !Object.keys(view.last_of_flipped).length;
  byId("uses").lastElementChild.textContent = uses.join(", ") || "–";
}

function describeElement({ axes }, positions) {
  return axes.map((name, axis) => `${name}=${positions[axis]}`).join(" ") || "the scalar";
}

function describeFiller({ panels }, side, offset) {
  const kind = panels[side].gaps.includes(offset) ? "a gap" : "padding";
  return `${kind}, ${side ? "written as zero" : "never read"}`;
}

function describeOffset(offset, { bits, header }) {
  const bit = BigInt(offset) * BigInt(bits);
  const file = header === "0" ? "" : " of the file";
  const nibble = bits === 4 ? `, ${bit % 8n ? "high" : "low"} half` : "";
  return `${offset} (byte ${bit / 8n + BigInt(header)}${file}${nibble})`;
}

function flips({ axes, last_of_flipped }, positions) {
  return Object.entries(last_of_flipped).map(
    ([axis, last]) => `${axes[axis]} becomes ${BigInt(last) - BigInt(positions[axis])}`,
  );
}

function values({ operands }, offsets) {
  return operands.map(({ role, values }, number) => {
    const place = values.length > 1 ? `[${offsets[number]}]` : "";
    return `${role}${place} = ${values[offsets[number]]}`;
  });
}
