// Everything reaches the document through these, as text. The page's policy forbids any other way.

export const $ = (selector) => document.querySelector(selector);

export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children.filter(Boolean));
  return node;
}

// fill leaves alone what has not changed, so that a selection survives and a screen reader stays quiet.
export function fill(node, ...children) {
  const next = node.cloneNode(false);
  next.append(...children.filter(Boolean));
  if (!node.isEqualNode(next)) node.replaceChildren(...next.childNodes);
}

export const pairs = (list) => list.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]);

// bar takes a class, a size and a title for each part.
export function bar(parts) {
  const whole = parts.reduce((sum, [, size]) => sum + size, 0);
  return el("span", "bar", ...parts.filter(([, size]) => size > 0).map(([classes, size, title]) => {
    const part = el("span", classes);
    part.style.flexGrow = (1000 * size / whole).toFixed(1);
    part.title = title;
    return part;
  }));
}

// problem draws one with its remedy. The message may end in a program's own words, and so gets no full stop.
export const problem = (tag, {who, message, remedy, notice}) =>
  el(tag, notice ? "notice" : "notice failing", el("span", "line", who && el("b", "", `${who}: `), who ? message : capital(message)), remedy && el("small", "", sentence(remedy)));

export const number = (n) => n.toLocaleString("en");
const capital = (text) => /^(kiln |etcd|\S+\.\w+ )/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text) + ".";

const dateForm = new Intl.DateTimeFormat(undefined, {dateStyle: "medium", timeStyle: "medium"});
export const date = (time) => dateForm.format(new Date(time));

// timeAfter leaves out the day if it is that of the time before.
const timeForm = new Intl.DateTimeFormat(undefined, {timeStyle: "medium"});
export const timeAfter = (time, before) => new Date(time).toDateString() === new Date(before).toDateString() ? timeForm.format(new Date(time)) : date(time);

// expiry gives the time of day only when that is near.
const dayForm = new Intl.DateTimeFormat(undefined, {dateStyle: "medium"});
export function expiry({expires}, now) {
  const left = Date.parse(expires) - now;
  if (left <= 0) return el("span", "error", `${date(expires)}, ended`);
  return left < 2 * 86400000 ? date(expires) : dayForm.format(new Date(expires));
}

// duration keeps the two largest units.
export function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}
