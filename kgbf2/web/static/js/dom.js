// DOM construction. A string child always becomes a text node, so no label is parsed as markup.

/** Hyperscript: `h("a.chip", {href}, "text")`. Attributes are optional; `on…` attributes are listeners. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return initializeElement(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

/** Replace the children of `element`. Arrays are flattened, and falsy children other than 0 are dropped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function initializeElement(element, classes, content) {
  const { style, ...attributes } = content[0]?.constructor === Object ? content.shift() : {};
  element.classList.add(...classes);
  Object.assign(element.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, content);
}
