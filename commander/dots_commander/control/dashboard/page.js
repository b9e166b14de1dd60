"use strict";
// Names and messages come from programs, so they only ever enter the page as text nodes.

const COLOURS = ["#3b7ddd", "#e08a2e", "#2fa37a", "#9a6be0", "#d9598c", "#3aa9c9", "#a3a02e", "#8a7566"];
const MOST_WORKERS = 200;
const colours = new Map();
const drawnFrom = new Map();
let chosenJob = null;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const count = (number) => number.toLocaleString("en");
const quiet = (text) => make("span", "quiet", text);
const note = (text) => make("p", "quiet", text);
const state = (name, text = name) => make("span", `state ${name}`, text);
const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

function duration(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]])
    if (seconds >= size) return `${(seconds / size).toFixed(1)} ${unit}`;
  return `${Math.max(0, seconds).toFixed(seconds < 10 ? 1 : 0)} s`;
}

function coloured(element, name) {
  if (!colours.has(name)) colours.set(name, COLOURS[colours.size % COLOURS.length]);
  element.style.setProperty("--colour", colours.get(name));
  return element;
}

// Leaves a part alone while its data is the same, so that selected text and open details stay.
function draw(id, data, build) {
  const text = JSON.stringify(data);
  if (drawnFrom.get(id) === text) return;
  drawnFrom.set(id, text);
  document.getElementById(id).replaceChildren(...[build(data)].flat());
}

// A title that begins with > heads a column of numbers.
function table(titles, rows) {
  const kind = (at) => (titles[at].startsWith(">") ? "number" : "");
  const row = (tag, cells) => make("tr", "", ...cells.map((cell, at) => make(tag, kind(at), cell)));
  const head = row("th", titles.map((title) => title.replace(">", "")));
  return make("table", "", make("thead", "", head), make("tbody", "", ...rows.map((x) => row("td", x))));
}

function meter(parts, whole) {
  const bar = make("div", "meter");
  bar.title = Object.entries(parts).map(([name, size]) => `${count(size)} ${name}`).join(", ");
  for (const [name, size] of Object.entries(parts))
    bar.appendChild(make("span", name)).style.width = `${(100 * size) / (whole || 1)}%`;
  return bar;
}

function totals({ workers, jobs }) {
  const present = workers.filter((worker) => worker.state !== "lost");
  return Object.entries({
    "slots busy": `${count(sum(present, (x) => x.busy))} of ${count(sum(present, (x) => x.slots))}`,
    "threads waiting": count(sum(jobs, (job) => job.waiting)),
    "threads finished": count(sum(jobs, (job) => job.finished)),
    "results reused": count(sum(jobs, (job) => job.reused)),
    "saved by the history": duration(sum(jobs, (job) => job.saved_s)),
  }).map(([label, value]) => make("div", "", make("b", "", value), quiet(label)));
}

function jobTable(view, selected) {
  const { jobs } = view.status;
  if (!jobs.length) return note("No jobs yet. Run a program in the Commander's folder.");
  const titles = ["Job", "State", "Progress", ">Finished", ">Reused", ">Left", ">Failed", ">Time"];
  const result = table(titles, jobs.map((job) => {
    const { reused, finished, failed, running, waiting } = job;
    return [
      make("span", "", make("button", "", job.name || "interactive"), " ", quiet(job.id)),
      state(job.state),
      meter({ reused, finished, failed, running }, reused + finished + failed + running + waiting),
      ...[finished, reused, running + waiting, failed].map(count),
      duration((job.ended_at ?? view.now) - job.started_at),
    ];
  }));
  jobs.forEach((job, at) => {
    const row = result.tBodies[0].rows[at];
    row.classList.toggle("selected", job.id === selected);
    row.onclick = () => { chosenJob = job.id; show(view); };
  });
  return result;
}

function workerTable(workers) {
  if (!workers.length) return note("No workers. Run `dots-worker join` on each machine.");
  const rows = workers.slice(0, MOST_WORKERS).map((worker) => [
    make("span", "", worker.name, " ", quiet(Object.entries(worker.resources).map((x) => x.join("=")).join(" "))),
    state(worker.state),
    meter({ running: worker.busy }, worker.slots),
    `${worker.busy}/${worker.slots}`,
  ]);
  const more = workers.length - rows.length;
  return [table(["Worker", "State", "Load", ">Busy"], rows), more ? note(`and ${count(more)} more`) : ""];
}

function timeline({ now, lanes }) {
  const bars = Object.values(lanes).flat();
  if (!bars.length) return note("Nothing has run in the last two minutes.");
  const age = now - Math.min(...bars.map((bar) => bar.start));
  const span = Math.min(120, 8 * Math.ceil(age / 8));
  const rows = Object.entries(lanes).map(([name, own]) =>
    make("div", "lane", make("span", "", name), make("div", "track", ...own.map((bar) => {
      const piece = coloured(make("span"), bar.function);
      piece.title = `${bar.function}, ${duration(bar.end - bar.start)}`;
      piece.style.left = `${100 - (100 * (now - bar.start)) / span}%`;
      piece.style.width = `${(100 * (bar.end - bar.start)) / span}%`;
      return piece;
    }))));
  const ticks = [4, 3, 2, 1].map((step) => quiet(`${(span * step) / 4} s ago`));
  const names = [...new Set(bars.map((bar) => bar.function))].slice(0, 16);
  return [
    ...rows,
    make("div", "lane", make("span"), make("div", "axis", ...ticks, quiet("now"))),
    make("div", "", ...names.map((name) => coloured(make("span", "key", name), name))),
  ];
}

function branch(node) {
  const where = node.state === "program" ? "" : `${node.state}${node.where && ` on ${node.where}`}`;
  const more = node.more ? [make("li", "quiet", `and ${count(node.more)} more`)] : [];
  const below = make("ul", "", ...node.children.map(branch), ...more);
  return make("li", "", state(node.state, node.function), quiet(where), below);
}

function failure({ function: name, ending, at, text }, index) {
  const when = quiet(`${ending} at ${new Date(1000 * at).toLocaleTimeString()}`);
  const details = make("details", "", make("summary", "", name, when), make("pre", "", text));
  details.open = index === 0;
  return details;
}

function show(view) {
  const { status, details, now } = view;
  const detail = details.find((each) => each.job === chosenJob) ?? details[0];
  document.getElementById("address").textContent = `Commander at ${status.address}`;
  for (const label of document.querySelectorAll(".chosen")) label.textContent = detail?.job ?? "";
  draw("totals", status, totals);
  const ticking = status.jobs.some((job) => !job.ended_at) && now;
  draw("jobs", [status.jobs, detail?.job, ticking], () => jobTable(view, detail?.job));
  draw("workers", status.workers, workerTable);
  draw("timeline", { now, lanes: view.lanes }, timeline);
  draw("tree", detail?.tree ?? null, (tree) => (tree ? make("ul", "", branch(tree)) : note("No live threads.")));
  draw("failures", detail?.failures ?? [], (all) => (all.length ? all.map(failure) : note("None.")));
  const ages = (detail?.checkpoints ?? []).map((each) => [each.function, duration(now - each.at)]);
  draw("checkpoints", ages, (rows) => (rows.length ? table(["Thread", ">Age"], rows) : note("No live thread has one.")));
}

async function refresh() {
  const link = document.getElementById("link");
  let view = null;
  try {
    if (!document.hidden) view = await (await fetch(`view${location.search}`)).json();
  } catch {
    [link.className, link.textContent] = ["state lost", "the Commander does not answer"];
  }
  setTimeout(refresh, 1000);
  if (view) {
    [link.className, link.textContent] = ["state live", "live"];
    show(view);
  }
}

refresh();
