// Keeps the page up to date, and passes orders on. It stays on one job until the user picks another.

const PATIENCE_MS = 4000;
const token = new URLSearchParams(location.search).get("token");
let view = null;
let isAway = false; // The last look got no answer, so `view` is out of date.
let about = { job: null }; // What has been fetched or chosen for one job.

function show() {
  const { status, details: [detail] } = view;
  if (detail?.job !== about.job) {
    about = { job: detail?.job, zoom: [], reasons: {}, log: new Log(detail?.job) };
    draw("log");
  }
  learnNames([...Object.keys(detail?.costs.functions ?? {}), ...Object.values(view.lanes).flat().flatMap((bar) => Object.keys(bar.seconds))]);
  draw("address", status.address ? `Commander at ${status.address}` : "");
  draw("totals", totals(view));
  draw("jobs", jobTable());
  draw("workers", workerTable(view));
  draw("timeline", timeline(view));
  for (const part of document.querySelectorAll(".of-job")) part.hidden = !detail;
  if (!detail) return;
  const job = status.jobs.find((each) => each.id === detail.job);
  document.getElementById("failures").parentNode.hidden = !detail.failures.length;
  document.getElementById("flows").parentNode.hidden = !detail.flows.length;
  document.getElementById("log").parentNode.hidden = !view.submitted.includes(job.id);
  draw("chosen", heading(job, detail));
  draw("failures", failures(job, detail));
  draw("flows", flows(detail.flows));
  draw("flame", flame(detail.costs.tree, about.zoom, job));
  draw("costs", costs(detail.costs.functions));
  draw("why", why(job, detail, status.workers, about.reasons));
  draw("tree", detail.tree ? make("ul", "", branch(detail.tree)) : note("None."));
  draw("checkpoints", checkpoints(detail.checkpoints, view.now));
  about.log.draw();
}

async function ask(route, parameters, options = {}) {
  const address = `${route}?${new URLSearchParams({ ...parameters, token })}`;
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new RangeError(await response.text());
  return response.json();
}

const causeOf = (error) => (error instanceof RangeError ? error.message : "the Commander does not answer");

// The history is asked only when there may be news, since that takes the Commander longer.
async function fetchMore(own, job, detail) {
  const ran = Object.values(detail.costs.functions).filter((each) => each.calls).length;
  const news = `${ran} ${detail.reasons} ${job.state}`;
  own.looks = own.news === news ? own.looks + 1 : 0;
  own.news = news;
  if (view.submitted.includes(job.id) && !isReadingLog()) await own.log.fetch();
  if ([0, 2].includes(own.looks)) own.reasons = await ask("why", { job: job.id });
}

function setLink(kind, text) {
  isAway = kind === "lost";
  document.getElementById("link").className = `state ${kind}`;
  document.body.classList.toggle("stale", isAway);
  draw("link", text);
}

const wantedJob = () => location.hash.slice(1) || about.job || "latest";

async function look() {
  const wanted = wantedJob();
  try {
    const found = await ask("view", { job: wanted });
    if (wanted !== wantedJob()) return;
    view = found;
    setLink(...(view.status.address ? ["live", "live"] : ["", "no Commander is running"]));
  } catch (error) {
    setLink("lost", `waiting for the Commander: ${causeOf(error).replace("the Commander", "it")}`);
  }
  if (view) show();
}

async function keepLooking() {
  if (!document.hidden) await look();
  const job = view?.status.jobs.find((each) => each.id === about.job);
  if (job && !document.hidden && !isAway)
    await fetchMore(about, job, view.details[0]).then(show, () => (about.news = null));
  setTimeout(keepLooking, 1000);
}

async function order({ order: route, target }) {
  const job = route === "cancel" && view.status.jobs.find((each) => each.id === target);
  const question = job
    ? `Cancel ${jobName(job)} (${target}), which started at ${clock(job.started_at)}? Its results and checkpoints are kept.`
    : `Move the threads of ${target} elsewhere, and have it leave?`;
  if (!confirm(question)) return;
  const options = { method: "POST", headers: { "X-Dots-Token": token } };
  await ask(route, job ? { job: target } : { worker: target }, options).catch((error) => alert(`Cannot ${route} it: ${causeOf(error)}`));
  await look();
}

document.addEventListener("click", ({ target }) => {
  const data = target.closest("[data-order], [data-zoom], [data-job]")?.dataset ?? {};
  if (data.order) order(data);
  if (data.job) location.hash = data.job;
  if (data.zoom) (about.zoom = JSON.parse(data.zoom)), show();
});
window.addEventListener("hashchange", look);
keepLooking();
