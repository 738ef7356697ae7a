// Keeps the data of a page or panel up to date. It reloads when the log advances or the user picks another moment.

import { ApiError, Reader, call } from "./api.js";
import { pause, redraw } from "./screen.js";

const RETRY = 1_000;
/**
 * The pause between two loads is at least `MIN_PAUSE`, and at least `PAUSE_FACTOR` times as long as the last load took.
 */
const MIN_PAUSE = 400;
const PAUSE_FACTOR = 4;
/** A page reloads at least this often, because some values, such as a process's lag, change without an event. */
const LONGEST_WAIT = "10s";

/** @template Data */
export class Feed {
  /**
   * The last data that was loaded. It is kept during a transient failure.
   * @type {{ data: Data, context: PageContext } | null}
   */
  shown = null;
  /** @type {ApiError | null} */
  error = null;
  /**
   * The moment being shown, which is known even if the page's own data failed to load.
   * @type {Moment | null}
   */
  moment = null;
  isLoading = true;

  /** @type {(context: PageContext) => Promise<Data>} */
  #load;
  /** @type {PageAddress} */
  #address;
  /** Aborted when the feed ends. */
  #lifetime = new AbortController();
  /** Aborted to cut the current wait short. */
  #wakeUp = new AbortController();

  /** @param {(context: PageContext) => Promise<Data>} load @param {PageAddress} address */
  constructor(load, address) {
    this.#load = load;
    this.#address = address;
    void this.#run();
  }

  /**
   * Switches to another address. A load in progress is allowed to finish, so that dragging the slider shows moments as
   * fast as they can be loaded.
   * @param {PageAddress} address
   */
  moveTo(address) {
    this.#address = address;
    this.isLoading = true;
    this.#wakeUp.abort();
  }

  end() {
    this.#lifetime.abort();
    this.#wakeUp.abort();
  }

  async #run() {
    while (!this.#lifetime.signal.aborted) {
      const { signal } = (this.#wakeUp = new AbortController());
      const began = performance.now();
      await this.#refresh(this.#address);
      this.isLoading = signal.aborted;
      redraw();
      if (this.error?.isTransient) await pause(RETRY, signal);
      else await this.#waitForChange(performance.now() - began, signal);
    }
  }

  /** @param {PageAddress} address */
  async #refresh(address) {
    const { signal } = this.#lifetime;
    try {
      const moment = (this.moment = await new Reader(address.query.at, signal).moment());
      const context = { address, moment, api: new Reader(moment.past ? moment.index : undefined, signal) };
      this.shown = { data: await this.#load(context), context };
      this.error = null;
    } catch (thrown) {
      this.error = ApiError.from(thrown);
      if (!this.error.isTransient) this.shown = null;
    }
  }

  /** @param {Millis} loadTime @param {AbortSignal} signal */
  async #waitForChange(loadTime, signal) {
    await pause(Math.max(MIN_PAUSE, loadTime * PAUSE_FACTOR), signal);
    // The past never changes, so it is not watched. Nor is a hidden tab, because a browser allows few connections to
    // one host.
    while (!signal.aborted && (this.#address.query.at || document.hidden)) await pause(RETRY, signal);
    const query = { index: this.moment?.index, wait: LONGEST_WAIT, namespace: "*", stale: true };
    await call("orch/head", query, { signal }).catch(() => pause(RETRY, signal));
  }
}
