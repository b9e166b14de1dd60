// The parts about the cluster, and what keeps the page up to date.

const MOST_WORKERS = 200;
const LOG_CHARACTERS = 200_000;
const PATIENCE_MS = 4000;
const token = new URLSearchParams(location.search).get("token");
let view = null;
let about = { job: null }; // What has been fetched or chosen for one job.

function totals({ status: { workers, jobs }, totals: all }) {
  const present = workers.filter((worker) => worker.state !== "lost");
  return Object.entries({
    "slots busy": `${count(sum(present, (x) => x.busy))} of ${count(sum(present, (x) => x.slots))}`,
    "threads waiting": count(sum(jobs, (job) => job.waiting)),
    "threads finished": count(all.finished),
    "results reused": count(all.reused),
    "saved by the history": duration(all.saved_s),
  }).map(([label, value]) => make("div", "", make("b", "", value), quiet(label)));
}

function progress(job) {
  const known = view.progress[job.id];
  if (!known) return quiet(job.ended_at || job.ending ? "" : "no estimate");
  const left = known.left_s === null ? "" : `, about ${duration(Math.max(1, known.left_s))} left`;
  const text = `${Math.floor((100 * known.done) / known.total)}% of ${count(known.total)}${left}`;
  const element = make("div", "progress", meter(job.ending || job.state, known.done, known.total), quiet(text));
  element.title = `${count(known.done)} calls of ${known.function} are done`;
  return element;
}

function jobTable() {
  const { jobs } = view.status;
  if (!jobs.length) return note("No jobs yet. Run a program in the Commander's folder.");
  const result = table(["Job", "State", "Progress", ">Finished", ">Reused", ">Time"], jobs.map((job) => [
    job.id,
    make("span", "", button(job.name || "interactive", { job: job.id }), " ", quiet(job.id)),
    state(job.ending || job.state),
    progress(job),
    count(job.finished),
    count(job.reused),
    duration((job.ended_at ?? view.now) - job.started_at),
  ]));
  for (const row of result.tBodies[0].rows) {
    row.dataset.job = row.dataset.key;
    row.classList.toggle("selected", row.dataset.key === about.job);
  }
  return result;
}

function workerTable({ status: { workers }, departures }) {
  const rows = workers.slice(0, MOST_WORKERS).map((worker) => [
    worker.name,
    make("span", "", state(worker.state, worker.name), " ", quiet(Object.entries(worker.resources).map((x) => x.join("=")).join(" "))),
    `${worker.busy}/${worker.slots}`,
    worker.state === "ready" ? button("Drain", { order: "drain", worker: worker.name }) : worker.state,
  ]);
  const more = workers.length - rows.length;
  return [
    rows.length ? table(["Worker", ">Busy", ">"], rows) : note("No workers now."),
    more ? note(`and ${count(more)} more`) : "",
    ...departures.map((each) => make("p", "", state(each.drained ? "" : "lost", `${each.worker} ${each.drained ? "left" : "was lost"} at ${clock(each.at)}`))),
  ];
}

function timeline({ now, lanes }) {
  const bars = Object.values(lanes).flat();
  if (!bars.length) return note("Nothing has run in the last two minutes.");
  const age = now - bars.reduce((first, bar) => Math.min(first, bar.start), now);
  const span = Math.min(120, 8 * Math.ceil(age / 8)) || 8;
  const rows = Object.entries(lanes).map(([name, own]) =>
    make("div", "lane", make("span", "", name), make("div", "track", ...own.map((bar) => {
      const piece = coloured(make("span"), bar.function);
      piece.title = `${bar.function}, ${duration(bar.end - bar.start)}`;
      piece.style.left = `${100 - (100 * (now - bar.start)) / span}%`;
      piece.style.width = `${(100 * (bar.end - bar.start)) / span}%`;
      return piece;
    }))));
  const ticks = [2, 1].map((step) => quiet(`${(span * step) / 2} s ago`));
  const names = [...new Set(bars.map((bar) => bar.function))].slice(0, 16);
  return [
    make("div", "scroll", ...rows),
    make("div", "lane", make("span"), make("div", "axis", ...ticks, quiet("now"))),
    make("div", "", ...names.map((name) => coloured(make("span", "key", shortName(name)), name))),
  ];
}

function heading(job) {
  const cancel = job.ended_at ? "" : button("Cancel this job", { order: "cancel", target: job.id });
  const counts = job.ended_at ? `ended at ${clock(job.ended_at)}` : `${count(job.running)} threads running, ${count(job.waiting)} waiting`;
  return [make("h2", "", job.name || "interactive"), state(job.ending || job.state), quiet(`${job.id}, ${counts}`), cancel];
}

function show() {
  const { status, details: [detail] } = view;
  if (detail?.job !== about.job) about = { job: detail?.job, zoom: [], reasons: {}, log: "", offset: 0, decoder: new TextDecoder() };
  draw("address", status.address ? `Commander at ${status.address}` : "");
  draw("totals", totals(view));
  draw("jobs", jobTable());
  draw("workers", workerTable(view));
  draw("timeline", timeline(view));
  if (!detail) return;
  const job = status.jobs.find((each) => each.id === detail.job);
  document.getElementById("failures").parentNode.hidden = !detail.failures.length;
  document.getElementById("log").parentNode.hidden = !view.submitted.includes(job.id);
  draw("chosen", heading(job));
  draw("failures", failures(detail));
  document.getElementById("flows").parentNode.hidden = !detail.flows.length;
  draw("flows", flows(detail.flows));
  draw("flame", flame(detail.costs.tree, about.zoom));
  draw("costs", costs(detail.costs.functions));
  draw("why", why(job, detail, status.workers, about.reasons));
  draw("tree", detail.tree ? make("ul", "", branch(detail.tree)) : note("None."));
  draw("checkpoints", checkpoints(detail.checkpoints, view.now));
  const log = document.getElementById("log");
  const follows = log.scrollTop + log.clientHeight >= log.scrollHeight - 2;
  draw("log", make("pre", "", about.log));
  if (follows) log.scrollTop = log.scrollHeight;
}

async function ask(route, parameters, options = {}) {
  const address = `${route}?${new URLSearchParams({ ...parameters, token })}`;
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new RangeError(await response.text());
  return response.json();
}

// The history is asked only when there may be news, since that takes the Commander longer.
async function fetchMore(own, job, detail) {
  const ran = Object.values(detail.costs.functions).filter((each) => each.calls).length;
  const settled = Math.min(3, (own.looks = own.news === `${ran} ${job.state}` ? own.looks + 1 : 0));
  own.news = `${ran} ${job.state}`;
  if (settled % 2 === 0) own.reasons = await ask("why", { job: job.id });
  if (view.submitted.includes(job.id)) {
    const found = await ask("log", { job: job.id, offset: own.offset });
    const data = Uint8Array.from(atob(found.data), (each) => each.charCodeAt(0));
    own.log = (own.log + own.decoder.decode(data, { stream: true })).slice(-LOG_CHARACTERS);
    own.offset = found.offset + data.length;
  }
}

function setLink(kind, text) {
  document.getElementById("link").className = `state ${kind}`;
  document.body.classList.toggle("stale", kind === "lost");
  draw("link", text);
}

async function look() {
  const wanted = location.hash.slice(1) || "latest";
  try {
    const found = await ask("view", { job: wanted });
    if (wanted !== (location.hash.slice(1) || "latest")) return;
    view = found;
  } catch (error) {
    return setLink("lost", error instanceof RangeError ? error.message : "the Commander does not answer");
  }
  setLink(...(view.status.address ? ["live", "live"] : ["", "no Commander is running"]));
  show();
}

async function keepLooking() {
  if (!document.hidden) await look();
  const job = view?.status.jobs.find((each) => each.id === about.job);
  if (job && !document.hidden && !document.body.classList.contains("stale"))
    await fetchMore(about, job, view.details[0]).then(show, () => (about.news = null));
  setTimeout(keepLooking, 1000);
}

async function order({ order: route, target, worker }) {
  const question = worker ? `Move the threads of ${worker} elsewhere, and have it leave?` : `Cancel job ${target}? Its results and checkpoints are kept.`;
  if (!confirm(question)) return;
  const options = { method: "POST", headers: { "X-Dots-Token": token } };
  await ask(route, worker ? { worker } : { job: target }, options).then(look, (error) => alert(error.message));
}

document.addEventListener("click", ({ target }) => {
  const data = target.closest("[data-order], [data-zoom], [data-job]")?.dataset ?? {};
  if (data.order) order(data);
  if (data.job) location.hash = data.job;
  if (data.zoom) (about.zoom = JSON.parse(data.zoom)), show();
});
window.addEventListener("hashchange", look);
keepLooking();
