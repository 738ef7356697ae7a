// Keeps one thing loaded: a page's data, or a story. It loads again when the log moves on or the moment changes.

import { ApiError, Reader, call } from "./api.js";
import { pause, redraw } from "./screen.js";

const RETRY = 1_000;
/** On a busy cluster, the rest between two loads is at least this, and this many times what the last one took. */
const LEAST_REST = 400;
const REST_FACTOR = 4;
/** Some of what pages show, such as a process's lag, changes with no event. */
const LONGEST_WAIT = "10s";

/** @template Data */
export class Feed {
  /**
   * What was loaded last. It stays while a failure is passing.
   * @type {{ data: Data, scene: Scene } | null}
   */
  shown = null;
  /** @type {ApiError | null} */
  error = null;
  /**
   * Known even when the page's own data is not.
   * @type {Moment | null}
   */
  moment = null;
  isLoading = true;

  /** @type {(scene: Scene) => Promise<Data>} */
  #load;
  /** @type {Place} */
  #place;
  #visit = new AbortController();
  #rest = new AbortController();

  /** @param {(scene: Scene) => Promise<Data>} load @param {Place} place */
  constructor(load, place) {
    [this.#load, this.#place] = [load, place];
    void this.#run();
  }

  /**
   * A load that is under way is left to finish, so that a drag shows moments as fast as they can be had.
   * @param {Place} place
   */
  moveTo(place) {
    [this.#place, this.isLoading] = [place, true];
    this.#rest.abort();
  }

  end() {
    this.#visit.abort();
    this.#rest.abort();
  }

  async #run() {
    while (!this.#visit.signal.aborted) {
      const { signal } = (this.#rest = new AbortController());
      const began = performance.now();
      await this.#refresh(this.#place);
      this.isLoading = signal.aborted;
      redraw();
      if (this.error?.isPassing) await pause(RETRY, signal);
      else await this.#awaitNews(performance.now() - began, signal);
    }
  }

  /** @param {Place} place */
  async #refresh(place) {
    const { signal } = this.#visit;
    try {
      const moment = (this.moment = await new Reader(place.query.at, signal).moment());
      const scene = { place, moment, api: new Reader(moment.past ? moment.index : undefined, signal) };
      [this.shown, this.error] = [{ data: await this.#load(scene), scene }, null];
    } catch (thrown) {
      this.error = ApiError.from(thrown);
      if (!this.error.isPassing) this.shown = null;
    }
  }

  /** @param {Millis} cost @param {AbortSignal} signal */
  async #awaitNews(cost, signal) {
    await pause(Math.max(LEAST_REST, cost * REST_FACTOR), signal);
    // The past does not change. And a browser has few connections to one host, so a hidden tab holds none.
    while (!signal.aborted && (this.#place.query.at || document.hidden)) await pause(RETRY, signal);
    const query = { index: this.moment?.index, wait: LONGEST_WAIT, namespace: "*", stale: true };
    await call("orch/head", query, { signal }).catch(() => pause(RETRY, signal));
  }
}
