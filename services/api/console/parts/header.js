// The page header: links to the sections, and buttons for the theme and the token.

import { token } from "../api.js";
import { h } from "../dom.js";
import { url } from "../address.js";
import { redraw } from "../screen.js";
import { askForToken } from "./states.js";

const SECTIONS = {
  "": "Overview",
  jobs: "Jobs",
  nodes: "Nodes",
  orphans: "Orphans",
  events: "Events",
  audit: "Audit",
  health: "Health",
};
const THEME = "orch.theme";
const THEMES = ["auto", "light", "dark"];

const theme = () => localStorage.getItem(THEME) ?? THEMES[0];
document.documentElement.dataset.theme = theme();

function nextTheme() {
  localStorage.setItem(THEME, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  document.documentElement.dataset.theme = theme();
  redraw();
}

/** @param {PageAddress} address */
export function header(address) {
  const current = ["allocs", "run"].includes(address.section) ? "jobs" : address.section;
  const links = Object.entries(SECTIONS).map(([section, name]) =>
    h("a", { href: url(section), "aria-current": section === current && "page" }, name),
  );
  return h(
    "header",
    {},
    h("a.brand", { href: url("") }, h("img", { src: "/ui/files/icon.svg", alt: "" }), "orch"),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div.actions",
      {},
      h("button.quiet", { onclick: nextTheme }, `Theme: ${theme()}`),
      h("button.quiet", { onclick: askForToken }, token.get() ? "Change token" : "Use a token"),
    ),
  );
}
