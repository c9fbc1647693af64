// The address holds what the viewer has chosen, so that a reload, going back and a copied address keep it.
import {states} from "./overview.js";

// readAddress drops what the controls could not have put there.
export function readAddress() {
  const found = new URLSearchParams(location.search), text = (name) => (found.get(name) ?? "").slice(0, 200), page = Number(found.get("page"));
  return {
    query: {search: text("search"), state: states.includes(text("state")) ? text("state") : "", role: text("role"), page: Number.isSafeInteger(page) ? Math.max(page - 1, 0) : 0},
    open: new Set(found.getAll("open")),
  };
}

// writeAddress adds an entry to the history if isStep, and else changes the current one.
export function writeAddress({search, state, role, page}, open, isStep) {
  const chosen = [["search", search], ["state", state], ["role", role], ["page", page && page + 1], ...[...open].map((name) => ["open", name])];
  const address = new URL(location);
  address.search = new URLSearchParams(chosen.filter(([, value]) => value));
  if (address.href !== location.href) history[isStep ? "pushState" : "replaceState"](null, "", address);
}
