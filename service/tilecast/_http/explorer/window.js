// The controls that move the window over a large tensor.

import { byId, make } from "./dom.js";

/** `onMove` is called once the field `at` has its new value. */
export function showWindow({ axes, extents, moves, window_note }, onMove) {
  const focused = document.activeElement.id;
  const at = byId("at");
  const button = (move, direction, arrow) =>
    make("button", {
      id: `${direction}-${move.axis}`,
      textContent: arrow,
      ariaLabel: `Show ${direction} ${move.axis}`,
      ariaDisabled: String(!move[direction]), // Unlike `disabled`, this keeps the focus.
      onclick: () => {
        if (!move[direction]) return;
        at.value = move[direction];
        onMove();
      },
    });
  const control = (move) =>
    make("span", {}, button(move, "earlier", "‹"), move.text, button(move, "later", "›"));
  byId("moves").replaceChildren(...moves.map(control));
  byId("moves").querySelector(`[id="${focused}"]`)?.focus();
  byId("window-note").textContent = moves.length ? "Showing" : window_note;
  byId("extents").textContent = window_note ? "" : extents;
  at.placeholder = axes.join(",");
}
