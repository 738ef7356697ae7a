// The shell: picks the page for the address, keeps it fed, and draws the screen.

import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { alloc } from "./pages/alloc.js";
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
import { loadStory, storyPanel } from "./parts/why.js";
import { empty } from "./parts/widgets.js";
import { followLink, go, here, varied } from "./place.js";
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

/** @param {Place} place */
const pageAt = ({ section, id }) => PAGES.get(id ? `${section}/` : section) ?? unknown;

/**
 * A feed, for as long as the address names the same thing.
 * @template Data
 */
class Slot {
  /** @type {Feed<Data> | null} */
  feed = null;
  #name = "";

  /**
   * @param {string} name Empty for nothing.
   * @param {(scene: Scene) => Promise<Data>} load
   * @param {Place} place
   */
  show(name, load, place) {
    const isNew = name !== this.#name;
    if (isNew) {
      this.feed?.end();
      [this.#name, this.feed] = [name, name ? new Feed(load, place) : null];
    } else {
      this.feed?.moveTo(place);
    }
    return isNew;
  }
}

/** @type {Slot<unknown>} */
const content = new Slot();
/** @type {Slot<Story>} */
const story = new Slot();

function arrive() {
  const place = here();
  const { why, kind, namespace } = place.query;
  const isNewPage = content.show(JSON.stringify([place.section, place.id, namespace]), pageAt(place).load, place);
  const isNewStory = story.show(why ? JSON.stringify([why, kind]) : "", loadStory, place);
  document.title = `${pageAt(place).title(place)} · orch`;
  draw();
  if (isNewPage) scrollTo(0, 0);
  if (isNewStory || isNewPage) document.getElementById(why ? "story" : "content")?.focus({ preventScroll: true });
}

function draw() {
  const [place, feed, root] = [here(), content.feed, document.getElementById("app")];
  if (!feed || !root) return;
  const page = pageAt(place);
  const frame = { id: "content", tabindex: -1, "aria-busy": String(feed.isLoading), key: location.pathname };
  root.className = [place.query.at && "past", story.feed && "with-story"].filter(Boolean).join(" ");
  render(root, [
    h("div.top", {}, header(place), timeBar(place, feed.moment, page.scope?.(place) ?? {}), outage(feed)),
    h(
      "main",
      frame,
      feed.shown ? page.view(feed.shown.data, feed.shown.scene) : placeholder(feed.error, place, page.kind),
    ),
    story.feed && storyPanel(story.feed, place),
  ]);
}

/** @param {KeyboardEvent} event */
function press(event) {
  const typing = "textarea, select, input:not([type=range]), dialog *";
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof Element && event.target.matches(typing)) return;
  const [place, moment] = [here(), content.feed?.moment];
  const scope = pageAt(place).scope?.(place) ?? {};
  if (moment && (event.key === "[" || event.key === "]")) void step(moment, scope, event.key === "[" ? -1 : 1);
  else if (event.key === "l" && place.query.at) go(varied({ at: null }));
  else if (event.key === "Escape" && place.query.why) go(varied({ why: null, kind: null, of: null }));
  else if (event.key === "/") document.querySelector("main")?.querySelector("input")?.focus();
  else return;
  event.preventDefault();
}

onRedraw(draw);
addEventListener("popstate", arrive);
addEventListener("click", followLink);
addEventListener("keydown", press);
arrive();
