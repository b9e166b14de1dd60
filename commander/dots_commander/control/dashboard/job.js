// The parts about the chosen job.

const MOST_FUNCTIONS = 100;
const NARROWEST = 0.002; // Of the flame graph's width.

function failures({ failures: all, unshown_failures: unshown }) {
  const entries = all.map((each) => {
    const whole = make("details", "", make("summary", "", "The whole traceback"), make("pre", "", each.text));
    const parts = [
      make("p", "error", each.error),
      make("p", "", make("code", "", each.call || each.function), " ", quiet(`${each.ending} at ${clock(each.at)}`)),
      each.frames ? make("pre", "", each.frames) : "",
      each.text === each.error ? "" : whole,
    ];
    return withData(make("article", "", ...parts), { key: `${each.at} ${each.call}` });
  });
  return [...entries, unshown ? note(`${count(unshown)} more came between the tenth and the last ten.`) : ""];
}

const wholeTime = (branch) => (branch.whole ??= branch.own_s + sum(Object.values(branch.below), wholeTime));

// Each box is as wide as the time of its threads and of all that they forked, which lie below it.
function flame(tree, zoom) {
  const path = [];
  let root = tree;
  for (const name of zoom) {
    if (!Object.hasOwn(root.below, name)) break;
    root = root.below[name];
    path.push(name);
  }
  if (!(wholeTime(root) > 0)) return note("Nothing has run yet.");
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
    count(cost.reused),
    cost.peak_bytes ? bytes(cost.peak_bytes) : "-",
  ]);
  return rows.length ? table(["Function", "Share", ">Own time", ">Calls", ">Reused", ">Peak memory"], rows) : "";
}

function flows(all) {
  const rows = all.map((each, at) => [at, functionName(each.function), count(each.in_flight), each.rate, count(each.retries), count(each.resting), each.held_by || "nothing"]);
  return rows.length ? table(["Function", ">In flight", ">Rate", ">Retries", ">Waiting to retry", "Held back by"], rows) : "";
}

function waiting(job, detail, workers) {
  if (detail.waits_for) return detail.waits_for;
  if (job.state === "abandoned") return "Its program is gone. Threads that had started run on for a while, so that a rerun can pick them up.";
  if (job.state === "queued") return "It is waiting for a worker that can run its program.";
  const held = detail.flows.filter((each) => each.held_by);
  if (held.length) return held.map((each) => `${shortName(each.function)} is held back by ${each.held_by}.`).join(" ");
  const [busy, slots] = [sum(workers, (x) => x.busy), sum(workers, (x) => x.slots)];
  return job.waiting && busy >= slots && slots ? `${count(job.waiting)} threads wait for a free slot, as all ${count(slots)} are busy.` : "";
}

function why(job, detail, workers, reasons) {
  const now = job.ended_at ? "" : waiting(job, detail, workers);
  const parts = [
    ...(now ? [make("p", "waiting", now)] : []),
    ...Object.entries(reasons).map(([name, text]) => make("p", "", make("b", "", shortName(name)), ` ran because ${text}.`)),
    ...detail.notes.filter((each) => each.text !== now).map((each) => make("p", "", quiet(clock(each.at)), " ", each.text)),
  ];
  return parts.length ? parts : note("Nothing waits, and nothing recorded had to run.");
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
  const rows = all.map((each, at) => [at, functionName(each.function), `${each.resumed ? "resumed" : "saved"} ${duration(now - each.at)} ago`]);
  return rows.length ? table(["Thread", ">Last"], rows) : note("No live thread has one.");
}
