// Problems and warnings, each beside the field that it is about.

import { byId, make } from "./dom.js";
import { NAMES, SHAPES, originOf, readFields } from "./fields.js";

/** The field at fault: the one that the problem names, or else the likeliest for its code. */
export function culprit({ parameter, code, detail, hint, operation }) {
  if (NAMES.includes(parameter)) return byId(parameter);
  if (code === "backend_unavailable") return byId("backend");
  if (code === "unsupported_transfer") {
    return byId(operation.startsWith("cast") ? "dst_dtype" : "dst_format");
  }
  if (!["unresolved_shape", "shape_mismatch", "too_large"].includes(code)) return null;
  const words = `${detail} ${hint}`.split(/\W+/);
  const [subject] = words;
  if (NAMES.includes(subject)) return byId(subject);
  const named = words.find((word) => SHAPES.includes(word));
  return byId(named ?? SHAPES.find((name) => readFields()[name]) ?? "src_shape");
}

/** Straight under the row of the field, which is unfolded if need be. */
function place(node, control) {
  const fold = control?.closest("details");
  if (fold) fold.open = true;
  const field = control?.closest(".fields > .field");
  if (!field) return (control?.closest("[data-notices]") ?? byId("transfer")).append(node);
  const row = [...field.parentNode.children].filter((each) => each.offsetTop === field.offsetTop);
  row.at(-1).after(node);
}

function words({ detail, hint }) {
  return [make("p", { className: "detail" }, detail), make("p", {}, hint ?? "")];
}

/** One problem at a time; a later one, or `clear`, takes it away. */
export class Notice {
  #node;
  #control;

  constructor(id) {
    this.id = id;
  }

  clear() {
    this.#node?.remove();
    this.#control?.removeAttribute("aria-invalid");
    this.#control?.removeAttribute("aria-describedby");
    this.#node = this.#control = null;
  }

  /** `retry` is offered where the same request may yet succeed. */
  show(problem, control, retry) {
    this.clear();
    this.#node = make("div", { id: this.id, className: "problem", role: "alert" }, ...words(problem));
    if (retry && problem.mayPass) {
      this.#node.append(make("button", { type: "button", onclick: retry }, "Try again"));
    }
    this.#control = control;
    control?.setAttribute("aria-invalid", "true");
    control?.setAttribute("aria-describedby", this.id);
    place(this.#node, control);
  }

  reveal() {
    this.#node?.scrollIntoView({ block: "nearest" });
  }
}

export function showWarnings(warnings) {
  for (const node of document.querySelectorAll(".warning")) node.remove();
  for (const control of document.querySelectorAll(".warned")) control.classList.remove("warned");
  for (const warning of warnings) {
    const control = NAMES.includes(warning.parameter) ? byId(warning.parameter) : null;
    control?.classList.add("warned");
    place(make("div", { className: "warning", role: "status" }, ...words(warning)), control);
  }
}

// For each stored shape that the user typed: its text, and the order that it was first read in.
const firstReadings = new Map();

export const forgetReadings = () => firstReadings.clear();

/** Another format reads the same extents in another order, and no size would give that away. */
export function shapesReadAnew({ panels }) {
  return ["src_shape", "dst_shape"].flatMap((name, side) => {
    const [text, { order }] = [readFields()[name], panels[side]];
    const first = firstReadings.get(name);
    if (!text || originOf(name) || first?.text !== text || !first.order) {
      firstReadings.set(name, { text: originOf(name) ? null : text, order });
      return [];
    }
    if (!order || order === first.order) return [];
    const detail = `${name} was given as ${first.order}, and is now read as ${order}.`;
    return [{ parameter: name, detail, hint: "If it is the same tensor, reorder its extents." }];
  });
}
