// A minimal virtual DOM. Views are pure functions that return plain trees, and `render` updates the document to match.
// Text only ever becomes a text node or an attribute's value, so nothing that a user wrote can become markup.

/**
 * The tree that each element was last rendered from.
 * @type {WeakMap<Node, VNode>}
 */
const drawn = new WeakMap();

/**
 * @param {string} name A tag, and its classes after dots.
 * @param {Attributes} attributes `on...` are handlers. An element whose `key` changes is recreated.
 * @param {Child[]} children
 * @returns {VNode}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const all = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: all || null }, children: flatten(children) };
}

/**
 * Flattens children into a list. An omitted child becomes empty text, so that its siblings keep their positions and are
 * not rebuilt when it appears.
 * @param {Child} child
 * @returns {(VNode | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === false || child === null || child === undefined) return [""];
  return [typeof child === "object" ? child : String(child)];
}

/**
 * Updates the children of `parent`. Elements are reused where possible, which preserves focus, selection and scrolling.
 * @param {Element} parent
 * @param {Child} content
 */
export function render(parent, content) {
  const wanted = flatten(content);
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((tree, position) => {
    const old = present[position];
    const node = typeof tree === "string" ? text(old, tree) : element(old, tree);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
}

/** @param {Node | undefined} old @param {string} data */
function text(old, data) {
  if (!(old instanceof Text)) return new Text(data);
  if (old.data !== data) old.data = data;
  return old;
}

/** @param {Node | undefined} old @param {VNode} tree */
function element(old, tree) {
  const last = old && drawn.get(old);
  const keep = old instanceof HTMLElement && last?.tag === tree.tag && last.attributes.key === tree.attributes.key;
  const node = keep ? old : document.createElement(tree.tag);
  const before = (keep && last?.attributes) || {};
  render(node, tree.children);
  for (const name of new Set([...Object.keys(tree.attributes), ...Object.keys(before)])) {
    // A slider clamps its value to its range, so the value must be set again when the range changes.
    const wasClamped = name === "value" && tree.attributes.max !== before.max;
    if (wasClamped || tree.attributes[name] !== before[name]) set(node, name, tree.attributes[name]);
  }
  drawn.set(node, tree);
  return node;
}

/** @param {HTMLElement} node @param {string} name @param {Attributes[string]} value */
function set(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on") || name === "value") Object.assign(node, { [name]: value ?? "" });
  // The content security policy forbids the `style` attribute, but allows setting `cssText`.
  else if (name === "style") node.style.cssText = String(value ?? "");
  else if (value === false || value === null || value === undefined) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : String(value));
}
