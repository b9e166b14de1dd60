// The parts about the cluster and all its jobs.

const MOST_WORKERS = 200;

function totals({ status: { workers, jobs }, totals: all }) {
  const present = workers.filter((worker) => worker.state !== "lost");
  return Object.entries({
    "slots busy": `${count(sum(present, (x) => x.busy))} of ${count(sum(present, (x) => x.slots))}`,
    "threads waiting": count(sum(jobs, (job) => job.waiting)),
    "calls returned, in all jobs": count(all.finished),
    "results reused, in all jobs": count(all.reused),
    "of earlier work saved, in all jobs": duration(all.saved_s),
  }).map(([label, value]) => make("div", "", make("b", "", value), quiet(label)));
}

const jobName = (job) => job.name || "interactive";
const isStranded = (job) => view.stranded.includes(job.id);

function jobState(job) {
  if (isStranded(job)) return state("unfinished", "waiting for the Commander");
  const name = job.ending || job.state;
  return isAway && !job.ended_at ? state("", `${name} when last seen`) : state(name);
}

function progress(job) {
  const known = view.progress[job.id];
  if (!known) return quiet(job.ended_at || job.ending ? "" : "no estimate");
  const left = known.left_s === null || isAway ? "" : `, about ${duration(Math.max(1, known.left_s))} left`;
  const text = `${job.ending ? "at least " : ""}${Math.floor((100 * known.done) / known.total)}% of this ${known.kind} of ${count(known.total)}${left}`;
  const element = make("div", "progress", meter(job.ending || job.state, known.done, known.total), quiet(text));
  element.title = `${count(known.done)} calls of ${known.function} are done`;
  return element;
}

function jobTable() {
  const { jobs } = view.status;
  if (!jobs.length) return note("No jobs yet. Run a program in this folder, or on its Commander.");
  const result = table(["Job", "State", "Progress", ">Returned", ">Failed", ">Reused", ">Time"], jobs.map((job) => [
    job.id,
    make("span", "", button(jobName(job), { job: job.id }), " ", quiet(job.id)),
    jobState(job),
    progress(job),
    count(job.finished),
    count(job.failed),
    count(job.reused),
    duration((isStranded(job) ? view.now : (job.ended_at ?? view.now)) - job.started_at),
  ]));
  for (const row of result.tBodies[0].rows) {
    row.dataset.job = row.dataset.key;
    row.classList.toggle("selected", row.dataset.key === about.job);
  }
  return result;
}

// Its key keeps a button that has the focus from ever coming to mean something else.
function orderButton(text, order, target, isPossible = true) {
  const element = button(text, { order, target, key: target });
  element.disabled = isAway || !isPossible;
  return element;
}

function workerTable({ status: { workers }, departures }) {
  const rows = workers.slice(0, MOST_WORKERS).map((worker) => [
    worker.name,
    make("span", "", state(worker.state, worker.name), " ", quiet(Object.entries(worker.resources).map((x) => x.join("=")).join(" "))),
    `${worker.busy}/${worker.slots}`,
    worker.state === "ready" ? orderButton("Drain", "drain", worker.name) : worker.state,
  ]);
  const more = workers.length - rows.length;
  return [
    rows.length ? table(["Worker", ">Busy", ">"], rows) : note("No workers now."),
    more ? note(`and ${count(more)} more`) : "",
    ...departures.map((each) => make("p", "", state(each.drained ? "" : "lost", `${each.worker} ${each.drained ? "left" : "was lost"} at ${clock(each.at)}`))),
  ];
}

// A bar that holds many brief turns is filled only as high as its slot was busy.
function timelineBar({ start, end, seconds }, now, span) {
  const parts = Object.entries(seconds);
  const whole = Math.max(end - start, sum(parts, ([, each]) => each));
  const bar = make("div", "", ...parts.map(([name, each]) => {
    const piece = coloured(make("span"), name);
    piece.style.height = `${(100 * each) / whole}%`;
    return piece;
  }));
  bar.title = parts.map(([name, each]) => `${name}, ${duration(each)}`).join("\n");
  bar.style.left = `${100 - (100 * (now - start)) / span}%`;
  bar.style.width = `${(100 * (end - start)) / span}%`;
  return bar;
}

function timeline({ now, lanes, status, unshown_slots: unshown }) {
  if (!status.address) return note("Only a running Commander has a timeline.");
  const bars = Object.values(lanes).flat();
  const omitted = note(`Earlier Commanders' jobs are not shown. Inline forks count as their thread, and work that waits without a core is left out${unshown > 0 ? `, as are ${count(unshown)} more slots` : ""}.`);
  if (!bars.length) return [note("This Commander has run nothing on a core in the last two minutes."), omitted];
  const age = now - bars.reduce((first, bar) => Math.min(first, bar.start), now);
  const span = Math.min(120, 8 * Math.ceil(age / 8)) || 8;
  const rows = Object.entries(lanes).map(([name, own]) =>
    make("div", "lane", make("span", "", name), make("div", "track", ...own.map((bar) => timelineBar(bar, now, span)))));
  const ticks = [2, 1].map((step) => quiet(`${(span * step) / 2} s ago`));
  const names = [...new Set(bars.flatMap((bar) => Object.keys(bar.seconds)))].slice(0, 16);
  return [
    make("div", "scroll", ...rows),
    make("div", "lane", make("span"), make("div", "axis", ...ticks, quiet("now"))),
    make("div", "", ...names.map((name) => coloured(make("span", "key", shortName(name)), name))),
    omitted,
  ];
}
