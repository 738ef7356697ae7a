// The entry point. It picks the page for the URL, keeps its data loaded, and draws the screen.

import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { alloc } from "./pages/alloc.js";
import { audit } from "./pages/audit.js";
import { events } from "./pages/events.js";
import { health } from "./pages/health.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { node } from "./pages/node.js";
import { nodes } from "./pages/nodes.js";
import { orphans } from "./pages/orphans.js";
import { overview } from "./pages/overview.js";
import { run } from "./pages/run.js";
import { header } from "./parts/header.js";
import { outage, placeholder } from "./parts/states.js";
import { step, timeBar } from "./parts/time-bar.js";
import { loadExplanation, explanationPanel } from "./parts/why.js";
import { empty } from "./parts/widgets.js";
import { followLink, navigate, currentAddress, urlWith } from "./address.js";
import { onRedraw } from "./screen.js";

/** @type {Map<string, Page<any>>} */
const PAGES = new Map(
  Object.entries({
    "": overview,
    jobs,
    "jobs/": job,
    "allocs/": alloc,
    nodes,
    "nodes/": node,
    orphans,
    events,
    audit,
    health,
    run,
  }),
);

/** @type {Page<null>} */
const unknown = {
  title: () => "Not found",
  load: async () => null,
  view: () => empty("The console has no such page."),
};

/** @param {PageAddress} address */
const pageAt = ({ section, id }) => PAGES.get(id ? `${section}/` : section) ?? unknown;

/**
 * Holds a feed, and replaces it when the URL names a different object.
 * @template Data
 */
class FeedHolder {
  /** @type {Feed<Data> | null} */
  feed = null;
  #name = "";

  /**
   * @param {string} name Identifies the object. Empty to show nothing.
   * @param {(context: PageContext) => Promise<Data>} load
   * @param {PageAddress} address
   */
  show(name, load, address) {
    const isNew = name !== this.#name;
    if (isNew) {
      this.feed?.end();
      this.#name = name;
      this.feed = name ? new Feed(load, address) : null;
    } else {
      this.feed?.moveTo(address);
    }
    return isNew;
  }
}

/** @type {FeedHolder<unknown>} */
const content = new FeedHolder();
/** @type {FeedHolder<Explanation>} */
const explanation = new FeedHolder();

function onNavigation() {
  const address = currentAddress();
  const { why, kind, namespace } = address.query;
  const isNewPage = content.show(
    JSON.stringify([address.section, address.id, namespace]),
    pageAt(address).load,
    address,
  );
  const isNewExplanation = explanation.show(why ? JSON.stringify([why, kind]) : "", loadExplanation, address);
  document.title = `${pageAt(address).title(address)} · orch`;
  draw();
  if (isNewPage) scrollTo(0, 0);
  if (isNewExplanation || isNewPage) {
    document.getElementById(why ? "explanation" : "content")?.focus({ preventScroll: true });
  }
}

function draw() {
  const address = currentAddress();
  const feed = content.feed;
  const root = document.getElementById("app");
  if (!feed || !root) return;
  const page = pageAt(address);
  const frame = { id: "content", tabindex: -1, "aria-busy": String(feed.isLoading), key: location.pathname };
  root.className = [address.query.at && "past", explanation.feed && "with-explanation"].filter(Boolean).join(" ");
  render(root, [
    h("div.top", {}, header(address), timeBar(address, feed.moment, page.scope?.(address) ?? {}), outage(feed)),
    h(
      "main",
      frame,
      feed.shown ? page.view(feed.shown.data, feed.shown.context) : placeholder(feed.error, address, page.kind),
    ),
    explanation.feed && explanationPanel(explanation.feed, address),
  ]);
}

/** @param {KeyboardEvent} event */
function onKeyDown(event) {
  const typing = "textarea, select, input:not([type=range]), dialog *";
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof Element && event.target.matches(typing)) return;
  const address = currentAddress();
  const moment = content.feed?.moment;
  const scope = pageAt(address).scope?.(address) ?? {};
  if (moment && (event.key === "[" || event.key === "]")) void step(moment, scope, event.key === "[" ? -1 : 1);
  else if (event.key === "l" && address.query.at) navigate(urlWith({ at: null }));
  else if (event.key === "Escape" && address.query.why) navigate(urlWith({ why: null, kind: null, of: null }));
  else if (event.key === "/") document.querySelector("main")?.querySelector("input")?.focus();
  else return;
  event.preventDefault();
}

onRedraw(draw);
addEventListener("popstate", onNavigation);
addEventListener("click", followLink);
addEventListener("keydown", onKeyDown);
onNavigation();
