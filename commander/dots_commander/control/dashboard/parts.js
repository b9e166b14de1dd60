// The small parts that the page is made of.

const COLOURS = ["#3470c8", "#b0621a", "#1f7f5e", "#8053c7", "#bb3f73", "#217e99", "#77741c", "#7a6657"];
const colours = new Map();
const fullNames = new Map(); // By their last parts.

const count = (number) => number.toLocaleString("en");
const quiet = (text) => make("span", "quiet", text);
const note = (text) => make("p", "quiet", text);
const state = (name, text = name) => make("span", `state ${name}`, text);
const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);
const clock = (at) => new Date(1000 * at).toLocaleTimeString();
const button = (text, data) => withData(make("button", "", text), data);

function duration(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]])
    if (seconds >= size) return `${(seconds / size).toFixed(1)} ${unit}`;
  if (seconds < 1) return `${Math.max(0, 1000 * seconds).toFixed(0)} ms`;
  return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

const bytes = (size) => (size >= 1e9 ? `${(size / 1e9).toFixed(1)} GB` : `${(size / 1e6).toFixed(0)} MB`);

// A function's name begins with its script or module, which is left out unless it tells two apart.
const lastPart = (name) => name.split(".").at(-1);
const shortName = (name) => (fullNames.get(lastPart(name))?.size > 1 ? name : lastPart(name));
function learnNames(names) {
  fullNames.clear();
  for (const name of new Set(names)) fullNames.set(lastPart(name), (fullNames.get(lastPart(name)) ?? new Set()).add(name));
}

function functionName(name) {
  const short = shortName(name);
  const element = make("span", "name", short, " ", quiet(short === name ? "" : name.slice(0, -short.length - 1)));
  element.title = name;
  return element;
}

function coloured(element, name) {
  if (!colours.has(name)) colours.set(name, COLOURS[colours.size % COLOURS.length]);
  element.style.setProperty("--colour", colours.get(name));
  return element;
}

// A title that begins with > heads a column of numbers. Each row begins with its key.
function table(titles, rows) {
  const labels = titles.map((title) => title.replace(">", ""));
  const kind = (at) => (titles[at].startsWith(">") ? "number" : "");
  const head = make("tr", "", ...labels.map((label, at) => make("th", kind(at), label)));
  const cell = (content, at) => withData(make("td", kind(at), content), { label: labels[at] });
  const body = rows.map(([key, ...cells]) => withData(make("tr", "", ...cells.map(cell)), { key }));
  return make("table", "", make("thead", "", head), make("tbody", "", ...body));
}

function meter(kind, part, whole) {
  const bar = make("div", "meter", make("span", kind));
  bar.firstChild.style.width = `${(100 * part) / (whole || 1)}%`;
  return bar;
}
