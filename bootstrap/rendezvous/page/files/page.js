// Logs in, keeps the view fresh, and runs the controls.
import {readAddress, writeAddress} from "./address.js";
import {phases, showNodes, swatch, tickNodes} from "./nodes.js";
import {headlines, roleNames, showOverview, states} from "./overview.js";
import {$, duration, el, fill, number, sentence} from "./text.js";

// The rendezvous holds a request for a view for 3 seconds at most, so one that is older than freshFor means trouble.
const freshFor = 8000, patience = {view: 15000, enter: 65000, log: 65000, leave: 3000};
// A tab that nobody sees asks only to keep its title true.
const pause = () => document.hidden ? 30000 : 1000;

let {query, open} = readAddress();
let session = sessionStorage.getItem("session");
let view, failure, watching;
let arrived = {steady: performance.now(), wall: Date.now()};

const hangs = "the rendezvous does not answer";

async function call(route, request, signal) {
  let response, answer;
  try {
    const signals = [AbortSignal.timeout(patience[route]), signal].filter(Boolean);
    response = await fetch(`../v1/page/${route}`, {method: "POST", body: JSON.stringify({session, ...request}), signal: AbortSignal.any(signals)});
    answer = await response.json();
  } catch (error) {
    if (error.name === "TimeoutError") throw new Error(hangs);
    throw new Error(location.protocol === "https:" ? "this member of the rendezvous does not answer" : "kiln page does not answer, and may have been ended");
  }
  if (!response.ok) throw Object.assign(new Error(answer.message), {final: answer.code === "refused"});
  return answer;
}

const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// age is the view's. The steady clock may stand still while the machine sleeps.
const age = () => Math.max(performance.now() - arrived.steady, Date.now() - arrived.wall);

// now goes by the rendezvous' clock, since this one may be wrong.
const now = () => Date.parse(view.status.time) + age();

// tick says whether the view can be believed, and moves its times only if so.
function tick() {
  const trouble = failure?.message ?? (age() > freshFor && !document.hidden ? hangs : "");
  document.body.classList.toggle("stale", Boolean(trouble));
  $("#trouble").hidden = !trouble;
  fill($("#trouble-text"), trouble && `${view ? "What you see is out of date" : "Waiting"}: ${trouble}. Trying again.`);
  fill($("#age"), trouble && view && `The data is ${duration(age())} old.`);
  fill($("#live"), (trouble || view) && el("span", trouble ? "swatch failing" : "swatch ready", trouble ? "reconnecting" : "live"));
  if (!view) return;
  document.title = `${view.status.cluster}: ${trouble ? "out of date" : headlines(view).map(([, text]) => text).join(", ")} · Kiln`;
  if (!trouble && !document.hidden) tickNodes(now());
}

// lock starts the page afresh, which leaves nothing of the cluster in it.
function lock(why) {
  watching?.abort();
  sessionStorage.removeItem("session");
  sessionStorage.setItem("why", why);
  location.reload();
}

// watch follows the current query until the next call.
async function watch() {
  watching?.abort();
  const {signal} = watching = new AbortController();
  for (let after = ""; !signal.aborted; await sleep(pause())) {
    try {
      const next = await call("view", {after, query, rollCall: !view || age() > freshFor}, signal);
      if (signal.aborted) return;
      [view, failure, after, query.page] = [next, null, next.status.revision, next.page];
      arrived = {steady: performance.now(), wall: Date.now()};
      writeAddress(query, open, false);
      show();
    } catch (error) {
      if (signal.aborted) return;
      if (error.final) return lock(sentence(error.message));
      [failure, after] = [error, ""];
      tick();
    }
  }
}

function ask(change, isStep = true) {
  Object.assign(query, {page: 0}, change);
  writeAddress(query, open, isStep);
  watch();
}

const rowActions = {
  fetchLog: async (node) => (await call("log", {node})).text,
  toggled(name, isOpen) {
    open[isOpen ? "add" : "delete"](name);
    writeAddress(query, open, false);
  },
};

function show() {
  $("main").hidden = false;
  showOverview(view);
  showNodes(view.nodes, open, now(), rowActions);
  tick();

  const roles = [...new Set([...roleNames(view), query.role])].filter(Boolean);
  fill($("#role"), new Option("All roles", ""), ...roles.map((name) => new Option(name, name)));
  $("#role").value = query.role;
  const all = states.reduce((sum, state) => sum + (view.states[state] ?? 0), 0);
  for (const button of $("#states").children) {
    // It lasts only for moments after a start of the rendezvous.
    button.hidden = button.value === "unknown" && !view.states.unknown && query.state !== "unknown";
    button.ariaPressed = String(button.value === query.state);
    fill(button.lastChild, number(button.value ? view.states[button.value] ?? 0 : all));
  }

  const first = view.page * view.pageSize, last = first + view.nodes.length;
  const none = Object.keys(view.roles).length ? "No node matches." : "No machine has enrolled yet.";
  fill($("#range"), view.matches ? `${number(first + 1)}–${number(last)} of ${number(view.matches)}` : none);
  $("#list").classList.toggle("empty", !view.matches);
  $("#pager").hidden = view.matches <= view.pageSize;
  // A button that is really disabled would lose the focus.
  $("#first").ariaDisabled = $("#previous").ariaDisabled = first === 0 ? "true" : null;
  $("#last").ariaDisabled = $("#next").ariaDisabled = last === view.matches ? "true" : null;
}

function wire() {
  $("#states").append(...["", ...states].map((state) => {
    const button = el("button", "", el("span", state && `swatch ${state}`, state || "all"), " ", el("span", "dim"));
    button.value = state;
    button.onclick = () => ask({state});
    return button;
  }));
  $("#legend").append(...phases.map((phase) => el("li", "", swatch(phase))));
  let typing;
  $("#search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => ask({search: $("#search").value}, !query.search || !$("#search").value), 150);
  };
  $("#search").value = query.search;
  window.onpopstate = () => {
    clearTimeout(typing);
    ({query, open} = readAddress());
    $("#search").value = query.search;
    watch();
  };
  $("#role").onchange = () => ask({role: $("#role").value});
  const pages = {first: () => 0, previous: () => query.page - 1, next: () => query.page + 1, last: () => view.matches};
  for (const [id, page] of Object.entries(pages)) {
    $(`#${id}`).onclick = ({currentTarget}) => {
      if (currentTarget.ariaDisabled) return;
      ask({page: page()});
      $("#list").scrollIntoView();
    };
  }
  $("#leave").onclick = () => {
    watching?.abort();
    call("leave").then(() => "You have logged out.", () => "You have logged out here. The rendezvous did not confirm it, so a copy of the login may still work.").then(lock);
  };
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === $("#search") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    $("#search").focus();
  };
  document.onvisibilitychange = watch;
  setInterval(tick, 1000);
}

// enter trades the link's code for a session. A used link leaves a tab's own session as it is.
async function enter(code) {
  history.replaceState(null, "", location.pathname + location.search);
  for (;; await sleep(1000)) {
    try {
      ({session} = await call("enter", {code}));
      sessionStorage.setItem("session", session);
      return;
    } catch (error) {
      if (error.final) return sessionStorage.setItem("why", sentence(error.message));
      failure = error;
      tick();
    }
  }
}

window.onhashchange = () => location.reload();
if (location.hash) await enter(location.hash.slice(1));
if (session) {
  wire();
  watch();
} else {
  $("#trouble").hidden = true;
  fill($("#live"));
  fill($("#why"), sessionStorage.getItem("why"));
  $("#locked").hidden = false;
}
sessionStorage.removeItem("why");
