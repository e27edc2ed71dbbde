// Building and updating elements. Strings only ever become text nodes and attribute values, so
// nothing that a guest or a client wrote can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return put(element, children);
}

export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// h("a.quiet", { href }, "text")
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, attributes, children);
}

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawn = new WeakMap();
const controlsOf = (element) => [...element.querySelectorAll("a, button, input, summary")];

// Makes the children show these items. Those that are unchanged stay as they are, with what has
// been typed or selected in them; one that is drawn again keeps the focus.
export function sync(parent, items, keyOf, draw) {
  const focused = document.activeElement;
  const old = new Map([...parent.children].map((child) => [drawn.get(child).key, child]));
  let heir = null;
  const children = items.map((item) => {
    const [key, state] = [keyOf(item), JSON.stringify(item)];
    const before = old.get(key);
    if (before && drawn.get(before).state === state) return before;
    const child = draw(item);
    drawn.set(child, { key, state });
    if (before?.contains(focused)) heir = controlsOf(child)[controlsOf(before).indexOf(focused)];
    return child;
  });
  const wanted = new Set(children);
  for (const child of old.values()) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  heir?.focus();
}

// The same for one thing.
export const show = (parent, item, draw) => sync(parent, [item], () => "", draw);
