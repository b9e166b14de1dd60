// The page of `dots-mine -o report.html`. Names of items only ever become text nodes.
"use strict";

const STEP = 200, GRAPHED = 20, WIDTH = 560, HEIGHT = 420;
const TITLES = { rules: "Association rules", itemsets: "Frequent itemsets", baskets: "Baskets", recommendations: "Recommendations" };
const KEPT = { rules: "the best by each measure, and for each item those of most support", itemsets: "those of most support" };
const one = (selector) => document.querySelector(selector);
const { kind, by, total, baskets, columns, rows } = JSON.parse(one("#data").textContent);
const at = Object.fromEntries(columns.map((name, index) => [name, index]));
const isText = columns.map((name) => /^(basket|item|items|itemset|antecedents|consequents)$/.test(name));
const state = { column: at[by] ?? null, falling: true, shown: STEP };
const whole = (number) => number.toLocaleString("en");
const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
const sentence = (row) => row.filter((_, index) => isText[index]).map((x) => [x].flat().join(", ")).join(" \u2192 ");

function add(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function figure(name, value) {
  if (value === null) return "";
  if (value === "inf") return "\u221e";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (name.endsWith("count")) return whole(value);
  return /support|confidence/.test(name) ? percent(value) : String(Number(value.toPrecision(4)));
}

function chosen() {
  const words = one("#search").value.toLowerCase().split(/\s+/);
  const byText = isText[state.column], order = new Intl.Collator(undefined, { numeric: true });
  const key = ({ [state.column]: value }) => (byText ? String(value) : value === "inf" ? Infinity : (value ?? -Infinity));
  const compare = (a, b) => (byText ? order.compare(a, b) : (a > b) - (a < b));
  return rows
    .filter((row) => words.every((word) => sentence(row).toLowerCase().includes(word)))
    .sort((a, b) => compare(key(a), key(b)) * (state.falling ? -1 : 1));
}

function drawTable(found) {
  one("tbody").replaceChildren();
  for (const row of found.slice(0, state.shown)) {
    const line = add(one("tbody"), "tr");
    row.forEach((value, index) => {
      if (!isText[index]) return add(line, "td", {}, figure(columns[index], value));
      const cell = add(line, "td", { class: "set" });
      [value].flat().forEach((item) => add(cell, "span", {}, item));
    });
  }
  document.querySelectorAll("th").forEach((head, index) => {
    const order = state.falling ? "descending" : "ascending";
    head.setAttribute("aria-sort", index === state.column ? order : "none");
  });
  const shown = Math.min(state.shown, found.length);
  one("#shown").textContent = `Showing ${whole(shown)} of ${whole(found.length)}.`;
  one("#more").hidden = shown === found.length;
}

const mostLift = Math.max(2, ...rows.map((row) => row[at.lift] ?? 0));
const strength = (row) => 0.2 + (0.8 * Math.max(0, Math.log(row[at.lift]))) / Math.log(mostLift);

function dot(svg, row, cx, cy, r) {
  const circle = add(svg, "circle", { class: "rule", cx, cy, r, opacity: strength(row) });
  const figures = ["support", "confidence", "lift"].map((x) => `${x} ${figure(x, row[at[x]])}`);
  add(circle, "title", {}, `${sentence(row)}\n${figures.join(", ")}`);
}

function drawPlot(found) {
  const svg = one("#plot"), most = Math.max(0, ...found.map((row) => row[at.support])) || 1;
  const x = (share) => 60 + (share / most) * (WIDTH - 90);
  const y = (share) => HEIGHT - 45 - share * (HEIGHT - 75);
  svg.replaceChildren();
  for (const part of [0, 0.25, 0.5, 0.75, 1]) {
    add(svg, "line", { x1: x(0), x2: x(most), y1: y(part), y2: y(part) });
    add(svg, "text", { x: 52, y: y(part) + 4, "text-anchor": "end" }, percent(part));
    add(svg, "text", { x: x(part * most), y: y(0) + 18, "text-anchor": "middle" }, percent(part * most));
  }
  add(svg, "text", { x: WIDTH / 2, y: HEIGHT - 8 }, "support");
  add(svg, "text", { x: 8, y: 16 }, "confidence");
  found.forEach((row) => dot(svg, row, x(row[at.support]), y(row[at.confidence]), 3.5));
}

// Springs along the edges, repulsion between all nodes, and a pull to the middle.
function arrange(nodes, edges) {
  nodes.forEach((node, n) => Object.assign(node, { x: n * Math.cos(2.4 * n), y: n * Math.sin(2.4 * n) }));
  for (let heat = 6; heat > 0.05; heat *= 0.985) {
    for (const a of nodes) {
      [a.dx, a.dy] = [-0.04 * a.x, -0.06 * a.y];
      for (const b of nodes) {
        const push = (a.name && b.name ? 1200 : 160) / ((a.x - b.x) ** 2 + (a.y - b.y) ** 2 + 1);
        [a.dx, a.dy] = [a.dx + push * (a.x - b.x), a.dy + push * (a.y - b.y)];
      }
    }
    for (const [a, b] of edges) {
      const [dx, dy] = [0.1 * (b.x - a.x), 0.1 * (b.y - a.y)];
      [a.dx, a.dy, b.dx, b.dy] = [a.dx + dx, a.dy + dy, b.dx - dx, b.dy - dy];
    }
    for (const node of nodes) {
      const step = Math.min(1, heat / Math.hypot(node.dx, node.dy));
      [node.x, node.y] = [node.x + step * node.dx, node.y + step * node.dy];
    }
  }
  for (const [axis, size, margin] of [["x", WIDTH, 70], ["y", HEIGHT, 25]]) {
    const places = nodes.map((node) => node[axis]), least = Math.min(...places);
    const scale = (size - 2 * margin) / (Math.max(...places) - least || 1);
    nodes.forEach((node) => (node[axis] = margin + scale * (node[axis] - least)));
  }
}

function drawGraph(found) {
  const svg = one("#graph"), items = new Map(), edges = [];
  const item = (name) => items.get(name) ?? items.set(name, { name }).get(name);
  const rules = found.slice(0, GRAPHED).map((row) => ({ row }));
  for (const rule of rules) {
    edges.push(...rule.row[0].map((name) => [item(name), rule]));
    edges.push(...rule.row[1].map((name) => [rule, item(name)]));
  }
  arrange([...items.values(), ...rules], edges);
  svg.replaceChildren();
  const arrow = { id: "arrow", refX: 16, refY: 3, markerWidth: 8, markerHeight: 6, orient: "auto" };
  add(add(svg, "marker", arrow), "path", { d: "M0 0L8 3L0 6z", fill: "#888" });
  for (const [a, b] of edges) add(svg, "line", { class: "edge", x1: a.x, y1: a.y, x2: b.x, y2: b.y });
  for (const { row, x, y } of rules) dot(svg, row, x, y, 6);
  for (const { name, x, y } of items.values()) {
    const label = add(svg, "text", { class: "item", x, y: y + 4 }, name.length > 24 ? `${name.slice(0, 23)}\u2026` : name);
    label.onclick = () => ((one("#search").value = name), draw());
  }
}

function draw() {
  const found = chosen();
  drawTable(found);
  if (kind === "rules") drawPlot(found), drawGraph(found);
}

document.title = one("h1").textContent = TITLES[kind];
one("#about").textContent =
  `${whole(total)} ${kind}${kind === "baskets" ? "" : ` from ${whole(baskets)} baskets`}.` +
  (total > rows.length ? ` This page has ${whole(rows.length)}: ${KEPT[kind] ?? "the first"}.` : "");
one("#figures").hidden = kind !== "rules";
columns.forEach((name, column) => {
  const head = add(one("thead tr"), "th", isText[column] ? { class: "set" } : {});
  add(head, "button", {}, name.replace("_", " ")).onclick = () => {
    Object.assign(state, { column, falling: column === state.column ? !state.falling : !isText[column] });
    draw();
  };
});
one("#search").oninput = draw;
one("#more").onclick = () => ((state.shown += 5 * STEP), drawTable(chosen()));
draw();
