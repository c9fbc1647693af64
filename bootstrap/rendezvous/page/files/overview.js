// The parts of the page that are about the whole cluster.
import {$, bar, date, duration, el, expiry, fill, number, pairs, problem, sentence} from "./text.js";

export const states = ["ready", "starting", "failing", "silent", "unknown"];

const healthClass = {"running": "ready", "forming": "starting", "restoring": "starting", "unknown": "unknown", "read-only": "failing", "down": "failing", "quorum-lost": "failing"};
const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);

export const roleNames = (view) => [...new Set([...Object.keys(view.shape.roles), ...Object.keys(view.roles)])].sort();

// headlines are a class and a text for the health, and for each thing that the health does not tell.
export function headlines(view) {
  const {health, change, rollout, problems = []} = view.status;
  const count = (state) => sum(Object.values(view.roles).map((counts) => counts[state] ?? 0));
  return [
    [healthClass[health] ?? "silent", health.replace("quorum-", "quorum ")],
    ...["failing", "silent", "unknown"].map((state) => count(state) > 0 && [state, `${number(count(state))} ${state}`]),
    view.faults > 0 && ["failing", `${number(view.faults)} ${view.faults > 1 ? "problems" : "problem"}`],
    view.applicants > 0 && ["silent", `${number(view.applicants)} not admitted`],
    problems.some(({kind}) => kind === "other-ca") && ["failing", "machines of another CA"],
    change?.stopped ? ["failing", "apply stopped"] : change?.behind > 0 && ["starting", "applying"],
    rollout && rollout.state !== "done" && (rollout.state === "running" ? ["starting", "upgrading"] : ["failing", `upgrade ${rollout.state}`]),
  ].filter(Boolean);
}

function showProblems({status, findings, faults, notices}, tone) {
  const advice = !status.problems?.some(({kind}) => kind === "cluster") && status.advice, more = faults + notices - (findings?.length ?? 0);
  $("#advice").className = `notice ${tone}`;
  $("#advice").hidden = !advice;
  fill($("#advice"), advice && sentence(advice));
  $("#problems").hidden = faults + notices === 0;
  fill($("#problems-title"), faults > 0 ? "Problems" : "Notices");
  fill($("#problems ul"), ...(findings ?? []).map((finding) => problem("li", finding)), more > 0 && el("li", "dim", `${number(more)} more; kiln status lists them all.`));
}

export function showOverview(view) {
  const {status, shape} = view, badges = headlines(view);
  fill($("#cluster"), status.cluster);
  fill($("#health"), ...badges.map(([classes, text]) => el("span", `badge ${classes}`, text)));
  showProblems(view, badges[0][0]);

  // Maps, since a role may be called "constructor".
  const expected = new Map(Object.entries(shape.roles)), present = new Map(Object.entries(view.roles));
  const roles = roleNames(view).map((name) => {
    const counts = present.get(name) ?? {};
    return {name, counts, size: Math.max(sum(counts), expected.get(name) ?? 0)};
  });
  fill($("#total"), el("strong", "", number(status.ready)), ` of ${number(sum(roles.map((role) => role.size)))} ready`);
  fill($("#roles"), ...roles.map(roleLine));
  fill($("#facts"), ...pairs([
    ["Kubernetes", shape.kubernetes],
    ["Images", view.images?.length > 0 && el("span", "", ...view.images.map(({name, kubernetes, nodes}) =>
      el("span", "line", name && el("code", "line", name),
        el(name ? "small" : "span", kubernetes === shape.kubernetes ? "" : "error", `${kubernetes || "unknown"} (${number(nodes)})`))))],
    ["Add-ons", status.addons && el("span", "", status.addons.names.join(", "), el("small", "", status.addons.applied ? "applied" : "not all applied yet"))],
    ["API endpoint", shape.endpoint],
    ["Pod network", shape.network],
    ["etcd", shape.stackedEtcd ? "on the control planes" : "apart from the control planes"],
    ["Founded by", status.founder],
  ]));
  const now = Date.parse(status.time), {soonest} = view;
  fill($("#certificates"), ...pairs([
    ["First on a node", soonest && el("span", "", expiry(soonest, now), el("small", "", `${soonest.name} of ${soonest.node}`))],
    ...(status.certificates ?? []).map((c) => [c.name, expiry(c, now)]),
  ]));
  showChange(status.change);
  showRollout(status.rollout);
  showApplicants(view, now);
  fill($("#login"), `Viewing as ${view.login.operator}, until ${date(view.login.until)}`);
}

function roleLine({name, counts, size}) {
  const parts = [...states.map((state) => [state, counts[state] ?? 0, state]), ["absent", size - sum(counts), "not enrolled"]]
    .filter(([, count]) => count > 0).map(([classes, count, word]) => [classes, count, `${number(count)} ${word}`]);
  return el("li", "", el("b", "", name), el("span", "dim", parts.map(([, , text]) => text).join(", ")), bar(parts));
}

function showChange(change) {
  $("#change").hidden = !change;
  if (!change) return;
  const {behind, stopped, progress = [], away} = change;
  fill($("#change ul"),
    (stopped || behind > 0) && el("li", "", el("span", stopped ? "badge failing" : "badge starting", stopped ? "stopped" : "running"), behind > 0 && ` ${number(behind)} to go`),
    stopped && el("li", "notice failing", stopped),
    ...progress.map((line) => el("li", "", line)),
    away && el("li", "dim", `Behind the manifest, and changed when back: ${away.join(", ")}`));
}

const rolloutClass = new Map([["running", "starting"], ["done", "ready"]]);

function showRollout(rollout) {
  $("#rollout").hidden = !rollout;
  if (!rollout) return;
  const {state, machines, done, busy, staged, from, kubernetes} = rollout;
  const parts = [["ready", done, "done"], ["starting", busy, "in progress"], ["phase-waiting", staged, "staged"],
    ["absent", machines - done - busy - staged, rollout.ended ? "left" : "to stage"]]
    .filter(([, count]) => count > 0).map(([classes, count, word]) => [classes, count, `${number(count)} ${word}`]);
  fill($("#rollout-facts"),
    el("span", `badge ${rolloutClass.get(state) ?? "failing"}`, state),
    el("b", "", rollout.image && `Image ${rollout.image}, `, from === kubernetes ? `Kubernetes ${kubernetes}` : `Kubernetes ${from} to ${kubernetes}`),
    el("span", "dim", parts.map(([, , text]) => text).join(", ")),
    bar(parts),
    el("small", "", [`from ${rollout.repository ?? "a file"}`, rollout.only && `only ${rollout.only.join(", ")}`,
      `began ${date(rollout.began)}`, rollout.ended && `ended ${date(rollout.ended)}`].filter(Boolean).join(" · ")));
  fill($("#rollout-doing"), rollout.reason && el("li", "notice failing", rollout.reason), ...(rollout.doing ?? []).map((line) => el("li", "", line)));
}

function showApplicants(view, now) {
  const shown = view.status.applicants, more = view.applicants - shown.length;
  fill($("#applicants-title"), `Not admitted (${number(view.applicants)})`);
  $("#applicants").hidden = shown.length === 0;
  fill($("#applicants ul"), ...shown.map((a) => el("li", "",
    el("b", "", a.name),
    el("span", a.pending ? "badge starting" : "badge failing", a.pending ? "pending" : "refused"),
    el("span", "dim", `${a.role} at ${a.address || "no address"}, from ${a.source}, key ${a.key}, for ${duration(now - Date.parse(a.since))}`),
    el("p", "", a.reason),
  )), more > 0 && el("li", "dim", `${number(more)} more; kiln status lists them all.`));
}
