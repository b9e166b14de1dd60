// The parts about the chosen job.

const MOST_FUNCTIONS = 100;
const NARROWEST = 0.002; // Of the flame graph's width.

function heading(job, detail) {
  const isOver = job.ended_at && !isStranded(job);
  const canCancel = !isStranded(job) || view.submitted.includes(job.id);
  const facts = [
    job.id,
    isOver ? `ended at ${clock(job.ended_at)}` : isStranded(job) ? "" : `threads: ${count(job.running)} under way, ${count(job.waiting)} waiting`,
    detail.taken_over ? `${count(detail.taken_over)} taken over from a killed job` : "",
    job.saved_s ? `${duration(job.saved_s)} of earlier work saved, not counting time before checkpoints` : "",
  ];
  const newest = view.status.jobs.reduce((a, b) => (b.started_at > a.started_at ? b : a));
  return [
    make("h2", "", jobName(job)),
    jobState(job),
    quiet(facts.filter(Boolean).join(", ")),
    newest === job ? "" : button(`Show the newest job, ${jobName(newest)}`, { job: newest.id, key: "newest" }),
    isOver ? "" : orderButton("Cancel this job", "cancel", job.id, canCancel),
  ];
}

function fate(job, { ending, at, tries, fate: kind }) {
  const after = { cured: ", and then succeeded", retried: job.ended_at ? ", and was not tried to the end" : ", and is being tried again" };
  return `${ending}${tries > 1 ? ` ${tries} times, last` : ""} at ${clock(at)}${after[kind] ?? ""}`;
}

function failures(job, { failures: all, unshown_failures: unshown, cured }) {
  const entries = all.map((each) => {
    const whole = make("details", "", make("summary", "", "The whole traceback"), make("pre", "", each.text));
    const differences = Object.entries(each.differences).map((pair) => pair.join(" = ")).join(", ");
    const parts = [
      make("p", "error", each.error),
      make("p", "", make("code", "", each.call || each.function), " ", quiet(fate(job, each))),
      differences ? make("p", "", quiet("It differs in "), make("code", "", differences)) : "",
      each.frames ? make("pre", "", each.frames) : "",
      each.text === each.error ? "" : whole,
    ];
    return withData(make("article", each.fate, ...parts), { key: each.number });
  });
  const total = all.length + unshown;
  const summary = [
    `${count(total)} ${total === 1 ? "call has" : "calls have"} failed`,
    cured ? `${count(cured)} of them cured by a retry` : "",
    unshown ? `${count(unshown)} counted but not listed` : "",
  ];
  return [make("p", "waiting", `${summary.filter(Boolean).join(", ")}.`), ...entries];
}

const wholeTime = (branch) => (branch.whole ??= branch.own_s + sum(Object.values(branch.below), wholeTime));

// Each box is as wide as the time of its threads and of all that they forked, which lie below it.
function flame(tree, zoom, job) {
  const path = [];
  let root = tree;
  for (const name of zoom) {
    if (!Object.hasOwn(root.below, name)) break;
    root = root.below[name];
    path.push(name);
  }
  if (!(wholeTime(root) > 0)) return note(job.ended_at || job.running ? "No time has been counted." : "Nothing has run yet.");
  function box(name, branch, way, share) {
    const label = button(`${shortName(name)} ${duration(wholeTime(branch))}`, { zoom: JSON.stringify(way) });
    label.title = `${name}: ${duration(branch.own_s)} in ${count(branch.calls)} calls, ${duration(wholeTime(branch))} with their forks`;
    const below = Object.entries(branch.below)
      .filter(([, each]) => wholeTime(each) > NARROWEST * wholeTime(root))
      .map(([its, each]) => box(its, each, [...way, its], wholeTime(each) / wholeTime(branch)));
    const element = make("div", "box", way.length ? coloured(label, name) : label, make("div", "below", ...below));
    element.style.width = `${100 * share}%`;
    return withData(element, { key: name });
  }
  const above = ["all", ...path].slice(0, -1).map((name, at) => button(shortName(name), { zoom: JSON.stringify(path.slice(0, at)) }));
  return [make("nav", "", ...above), box(path.at(-1) ?? "all", root, path, 1)];
}

function costs(functions) {
  const all = Object.entries(functions).sort((a, b) => b[1].own_s - a[1].own_s);
  const whole = sum(all, ([, cost]) => cost.own_s);
  const rows = all.slice(0, MOST_FUNCTIONS).map(([name, cost]) => [
    name,
    functionName(name),
    coloured(meter("", cost.own_s, whole), name),
    duration(cost.own_s),
    count(cost.calls),
    count(cost.failed),
    count(cost.reused),
    cost.peak_bytes ? bytes(cost.peak_bytes) : "-",
  ]);
  const more = all.length > rows.length ? `${count(all.length - rows.length)} quicker functions are not listed. ` : "";
  const omitted = `${more}Inline forks lie directly below their thread, and have no peak of their own. Work that waits without a core is counted as each call ends.`;
  return rows.length ? [table(["Function", "Share", ">Own time", ">Calls ended", ">Failed", ">Reused", ">Peak memory"], rows), note(omitted)] : "";
}

function flows(all) {
  const rows = all.map((each, at) => [at, functionName(each.function), count(each.in_flight), each.rate, count(each.retries), count(each.resting), each.held_by || "nothing"]);
  return rows.length ? table(["Function", ">In flight", ">Rate", ">Retries", ">Waiting to retry", "Held back by"], rows) : "";
}

function waiting(job, detail, workers) {
  if (isStranded(job)) return "It is waiting for the Commander; `dots-commander start` lets it go on.";
  if (job.ended_at) return "";
  if (detail.waits_for) return detail.waits_for;
  if (job.state === "abandoned") return "Its program is gone. Threads that had started run on for a while, so that a rerun can pick them up.";
  if (job.state === "queued") return "It is waiting for a worker that can run its program.";
  const held = detail.flows.filter((each) => each.held_by);
  if (held.length) return held.map((each) => `${shortName(each.function)} is held back by ${each.held_by}.`).join(" ");
  const [busy, slots] = [sum(workers, (x) => x.busy), sum(workers, (x) => x.slots)];
  return job.waiting && busy >= slots && slots ? `${count(job.waiting)} threads wait for a free slot, as all ${count(slots)} are busy.` : "";
}

function why(job, detail, workers, reasons) {
  const now = waiting(job, detail, workers);
  const parts = [
    ...(now ? [make("p", "waiting", now)] : []),
    ...Object.entries(reasons).map(([name, text]) => make("p", "", make("b", "", shortName(name)), ` ${job.ended_at ? "ran" : "runs"} because ${text}.`)),
    ...detail.notes.filter((each) => each.text !== now).map((each) => make("p", "", quiet(clock(each.at)), " ", each.text)),
  ];
  return parts.length ? parts : note("Nothing waits.");
}

function branch(node) {
  const isRoot = node.state === "program";
  const where = isRoot ? "" : `${node.state}${node.where && ` on ${node.where}`}`;
  const more = node.more ? [make("li", "quiet", `and ${count(node.more)} more`)] : [];
  const label = state(node.state, isRoot ? node.function : shortName(node.function));
  label.title = node.function;
  return make("li", "", label, quiet(where), make("ul", "", ...node.children.map(branch), ...more));
}

function checkpoints(all, now) {
  const rows = all.map((each, at) => [at, functionName(each.function), `${each.resumed ? "read" : "saved"} ${duration(now - each.at)} ago`]);
  return rows.length ? table(["Thread", ">Last"], rows) : note("No live thread has one.");
}
