// Building and updating the page. A string always becomes a text node: nothing here can parse markup.

/**
 * Builds an element. An attribute named like --x sets that CSS property, and one that is false or undefined is left out.
 * @param {string} tag such as "div", or "div.card.wide" with classes
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    if (key.startsWith("--")) element.style.setProperty(key, String(value));
    else element.setAttribute(key, String(value));
  }
  element.classList.add(...classes);
  append(element, children);
  return element;
}

/** @param {ParentNode} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((each) => append(parent, each));
  else if (typeof child === "number") parent.append(child.toLocaleString("en"));
  else if (child) parent.append(child);
}

/**
 * Makes an element show new content, touching only what differs, so that focus, selection and scrolling survive.
 * @param {Element} element @param {Child} content
 */
export function show(element, content) {
  const wanted = document.createDocumentFragment();
  append(wanted, content);
  const focused = document.activeElement;
  const link = focused instanceof HTMLAnchorElement && focused.matches(".row") && focused.href;
  patchChildren(element, wanted);
  // Rows are reused as a list shifts, and the focus must stay with what was chosen.
  if (link && (focused.href !== link || !focused.isConnected)) {
    [...element.querySelectorAll("a")].find((a) => a.href === link)?.focus({ preventScroll: true });
  }
}

/** @param {Element} parent @param {Node} wanted */
function patchChildren(parent, wanted) {
  const old = [...parent.childNodes];
  const next = [...wanted.childNodes];
  next.forEach((node, i) => {
    const there = old[i];
    if (!there) parent.append(node);
    else if (there.nodeName !== node.nodeName) there.replaceWith(node);
    else if (there instanceof HTMLElement && node instanceof HTMLElement) patch(there, node);
    else if (there.nodeValue !== node.nodeValue) there.nodeValue = node.nodeValue;
  });
  old.slice(next.length).forEach((node) => node.remove());
}

/** @param {HTMLElement} element @param {HTMLElement} wanted */
function patch(element, wanted) {
  if (element.isEqualNode(wanted)) return;
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) === value) continue;
    // The content security policy lets a script set styles, but not the style attribute.
    if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  if (element instanceof HTMLInputElement && element !== document.activeElement) element.value = element.defaultValue;
  patchChildren(element, wanted);
}
