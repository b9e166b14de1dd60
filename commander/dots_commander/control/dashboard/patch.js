"use strict";
// Names and messages come from programs, so they only ever enter the page as text nodes.

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function withData(element, data) {
  Object.assign(element.dataset, data);
  return element;
}

// Changes only what differs, so that focus, clicks, selected text and open details all stay.
// Elements with a `data-key` keep their identity when their siblings come and go.
function patch(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse())
    (spare.get(identity(node)) ?? spare.set(identity(node), []).get(identity(node))).push(node);
  const pairs = wanted.map((node) => [spare.get(identity(node))?.pop(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old) update(old, node);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = value ?? "";
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patch(old, [...node.childNodes]);
}

function draw(id, ...children) {
  patch(document.getElementById(id), [...make("div", "", ...children.flat()).childNodes]);
}
