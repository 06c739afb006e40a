// Text only ever enters the page as text, through these and `textContent`.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Point a download link at `blob`, or at nothing, and free what it held. */
export function offer(link, blob) {
  URL.revokeObjectURL(link.href);
  link.hidden = !blob;
  if (blob) link.href = URL.createObjectURL(blob);
}
