// Builds elements from nodes and plain text, so that nobody's words can become markup.

/** @typedef {Node | string | null | false} Child */

/** These would turn the reading order of the words around them. */
const BIDI_CONTROLS = /\p{Bidi_Control}/gu;

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(typeof child === "string" ? child.replace(BIDI_CONTROLS, "?") : child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Changes only what differs, so that a refresh keeps the focus, the scroll positions and what is unfolded.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function show(parent, ...children) {
  const focused = document.activeElement;
  patch(parent, fill(document.createElement("div"), {}, children));
  if (focused !== document.activeElement && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/** @type {(node: Node) => string} */
function identity(node) {
  const key = node instanceof Element ? (node.getAttribute("data-key") ?? node.getAttribute("href")) : null;
  return `${node.nodeName} ${key}`;
}

/** @type {(parent: Node, model: Node) => void} */
function patch(parent, model) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = [...model.childNodes].map((node) => update(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {(old: Node | undefined, model: Node) => Node} */
function update(old, model) {
  if (!old || old.isEqualNode(model)) return old ?? model;
  if (!(old instanceof Element && model instanceof Element)) return Object.assign(old, { nodeValue: model.nodeValue });
  for (const name of new Set([...old.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    // The page's security policy forbids the style attribute, but not the property.
    else if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patch(old, model);
  return old;
}

/**
 * On a narrow screen each cell shows its own column's name.
 * @type {(header: string[], rows: Child[][]) => HTMLElement}
 */
export function table(header, rows) {
  const head = html("thead", {}, html("tr", {}, ...header.map((name) => html("th", {}, name))));
  const body = rows.map((cells) => {
    const row = html("tr", {}, ...cells.map((cell, at) => html("td", { "data-label": header[at] ?? "" }, cell)));
    row.dataset.key = row.cells[0]?.textContent ?? "";
    return row;
  });
  return html("table", { class: "rows" }, head, html("tbody", {}, ...body));
}

/** @type {(text: string) => HTMLElement} */
export const quiet = (text) => html("p", { class: "quiet" }, text);
