// The list of nodes. A row lives as long as its node is listed, so focus, what is open and a fetched log survive updates.
import {$, bar, date, duration, el, expiry, fill, number, pairs, problem, timeAfter} from "./text.js";

export const phases = ["enrolled", "preparing", "waiting", "wiping", "init", "joining", "starting"];

// A node may report any word, and only known ones become classes.
const otherClass = new Map([["ready", "ready"], ["not-ready", "failing"]]);
const phaseClass = (phase) => phases.includes(phase) ? `phase-${phase}` : otherClass.get(phase) ?? "phase-other";

let rows = new Map();

// actions has fetchLog(name), and toggled(name, open) for a row that the viewer opens or closes.
export function showNodes(nodes, open, now, actions) {
  const list = $("#nodes"), next = new Map(nodes.map((node) => [node.key, rows.get(node.key) ?? newRow(node.name, actions)]));
  for (const [key, row] of rows) {
    if (!next.has(key)) row.details.remove();
  }
  rows = next;
  nodes.forEach((node, i) => {
    const row = rows.get(node.key);
    if (list.children[i] !== row.details) list.insertBefore(row.details, list.children[i] ?? null);
    row.node = node;
    row.details.open = open.has(node.name);
  });
  tickNodes(now);
}

export function tickNodes(now) {
  for (const row of rows.values()) draw(row, now);
}

function newRow(name, {fetchLog, toggled}) {
  const row = {
    cells: ["name", "state", "now", "image", "boot"].map((classes) => el("span", classes)),
    problems: el("div", "problems"), facts: el("dl"), timeline: el("tbody"), certificates: el("div", "certificates"), logNote: el("small"),
  };
  const button = el("button", "", "Fetch the log"), log = el("pre");
  log.hidden = true;
  log.tabIndex = 0;
  log.ariaLabel = `The log of ${name}`;
  button.onclick = async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    log.hidden = false;
    log.textContent = "Asking the node…";
    row.fetched = null;
    const {bootID} = row.node;
    try {
      log.textContent = await fetchLog(name);
      row.fetched = {at: row.now, bootID};
    } catch (error) {
      log.textContent = `No log: ${error.message}`;
    }
    log.scrollTop = log.scrollHeight;
    button.ariaDisabled = null;
    draw(row, row.now);
  };
  const head = el("tr", "", ...["Phase", "Began", "Took"].map((word) => el("th", "", word)));
  row.details = el("details", "", el("summary", "row", ...row.cells),
    el("div", "more", row.problems, row.facts, el("table", "", el("thead", "", head), row.timeline), row.certificates, el("div", "log", button, row.logNote, log)));
  // The toggle event comes late, and a view that arrived before it would undo the click.
  row.details.firstChild.onclick = () => toggled(name, !row.details.open);
  row.details.ontoggle = () => draw(row, row.now);
  return row;
}

// spansOf gives each phase its length, which is unknown where the next ones were forgotten.
function spansOf(node, now) {
  const spans = node.timeline.spans;
  // A silent node may have left its phase long ago.
  const end = !node.silence ? now : node.silence.longer ? null : Date.parse(node.silence.since);
  return spans.map((span, i) => {
    const next = spans[i + 1];
    return {...span, took: next?.skipped || !next && end === null ? null : Math.max(0, (next ? Date.parse(next.since) : end) - Date.parse(span.since))};
  });
}

function draw(row, now) {
  const {node, cells: [name, state, current, image, boot]} = row, spans = spansOf(node, now);
  row.now = now;
  fill(name, el("b", "", node.name), el("small", "", `${node.role} · ${node.address}`));
  fill(state, el("span", `badge ${node.state}`, node.state));
  const {silence} = node, quiet = silence && `${silence.longer && node.silent ? "over " : ""}${duration(now - Date.parse(silence.since))}`;
  const headline = silence ? `${node.state} for ${quiet}` : `${node.phase} for ${duration(now - Date.parse(node.since))}`;
  const fault = !silence && node.problems?.find(({kind, notice}) => !notice && kind !== "error" && kind !== "not-ready");
  fill(current, el("span", "line", headline), node.remark && el("small", "", node.remark), fault && el("small", "error", fault.message),
    node.error && (silence ? el("small", "", `last error: ${node.error}`) : el("small", "error", node.error)));
  fill(image, node.image && el("code", "", node.image), el("small", "", node.kubernetes));

  const ready = spans.findIndex((span) => span.phase === "ready"), way = ready < 0 ? spans : spans.slice(0, ready);
  if (way.length === 0) {
    fill(boot, el("small", "", "no phases on record"));
  } else {
    const end = ready < 0 ? Date.parse(way.at(-1).since) + way.at(-1).took : Date.parse(spans[ready].since);
    const took = duration(end - Date.parse(way[0].since));
    fill(boot, bar(way.map((span) => [phaseClass(span.phase), Math.max(span.took, 1), `${span.phase} ${tookText(span)}`])),
      el("small", "", ready < 0 ? `${took} ${silence ? "until last heard" : "so far"}` : `ready in ${took}`));
  }
  if (row.details.open) drawDetails(row, spans);
}

function tookText({took}) {
  if (took === null) return "unknown";
  return took < 10000 ? `${(took / 1000).toFixed(1)}s` : duration(took);
}

function drawDetails(row, spans) {
  const {node} = row;
  fill(row.problems, ...(node.problems ?? []).map((p) => problem("p", p)));
  fill(row.facts, ...pairs([
    ["Removal", node.removal], ["Upgrade", node.upgrade], ["Reboot", node.reboot], ["Doing", node.detail], ["Runs", node.runs.join(", ")], ["Kubernetes", node.kubernetes], ["API server", node.serving && "ready"],
    ["etcd", node.etcd?.quota && `${number(Math.ceil(node.etcd.size / 2 ** 20))} MiB, ${Math.floor(100 * node.etcd.size / node.etcd.quota)}% of its quota`],
    ["Image", node.slots && `${node.image}${node.slots.onTrial ? ", on trial" : ""}`],
    ["Idle slot", node.slots?.idle && [node.slots.idle.slice(0, 12), node.slots.idleState, node.slots.failure].filter(Boolean).join(", ")],
    ["Last heard", node.silence && `${node.silence.longer ? "before " : ""}${date(node.silence.since)}`], ["Key", node.key], ["Boot ID", node.bootID], ["Reboots", String(node.timeline.reboots)],
  ]));
  const {fetched} = row, rebooted = fetched && fetched.bootID !== node.bootID;
  fill(row.logNote, fetched && `Fetched ${date(fetched.at)}, ${duration(row.now - fetched.at)} ago. `,
    rebooted && el("span", "error", "This log is of an earlier boot."));
  fill(row.certificates, node.certificates && el("b", "", "Certificates end"),
    ...(node.certificates ?? []).map((c) => el("div", "", el("span", "dim", c.name), el("span", "", expiry(c, row.now)))));
  fill(row.timeline, ...spans.flatMap((span, i) => {
    const gap = span.skipped && el("td", "dim", `${span.skipped} more, not kept`);
    if (gap) gap.colSpan = 3;
    return [gap && el("tr", "", gap), el("tr", "", el("td", "", swatch(span.phase)), el("td", "", timeAfter(span.since, spans[i - 1]?.since)),
      el("td", "", tookText(span), i === spans.length - 1 && span.took !== null && el("span", "dim", "+")))];
  }));
}

export const swatch = (phase) => el("span", `swatch ${phaseClass(phase)}`, phase);
