// A client for the HTTP API, which sends the token that the user has entered.

const TOKEN = "orch.token";
export const PAGE_ROWS = 50;

export const token = {
  get: () => localStorage.getItem(TOKEN) ?? "",
  /** @param {string} secret Empty to forget it. */
  set: (secret) => (secret ? localStorage.setItem(TOKEN, secret) : localStorage.removeItem(TOKEN)),
};

export class ApiError extends Error {
  /** @param {number} status 0 if there was no response. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** @param {unknown} thrown */
  static from(thrown) {
    return thrown instanceof ApiError ? thrown : new ApiError(0, "The API does not answer.");
  }

  /** Whether the same request may succeed if it is retried. */
  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 502;
  }
}

/**
 * Builds a query string from the parameters that are set.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * A template tag that percent-encodes each value as one segment of a path.
 * @param {TemplateStringsArray} fixed
 * @param {string[]} parts
 */
export function path(fixed, ...parts) {
  return String.raw(fixed, ...parts.map(encodeURIComponent));
}

/** @param {string} route @param {Query} query @param {RequestInit} options */
export async function call(route, query, options) {
  const headers = new Headers(token.get() ? { "X-Nomad-Token": token.get() } : {});
  const response = await fetch(`/v1/${route}${queryString(query)}`, { ...options, headers, cache: "no-store" });
  if (!response.ok) throw new ApiError(response.status, (await response.text()).trim());
  return response;
}

/** @param {"PUT" | "DELETE"} method @param {string} route @param {Query} query @param {unknown} [body] */
export async function write(method, route, query, body) {
  return (await call(route, query, { method, body: JSON.stringify(body) })).json();
}

/**
 * Reads the cluster as it was at the index or time `at`, or as it is now if `at` is undefined. Its requests are aborted
 * when the user leaves the page.
 */
export class Reader {
  /** @param {string | number | undefined} at @param {AbortSignal} signal */
  constructor(at, signal) {
    this.at = at;
    this.signal = signal;
  }

  /** A reader of the present, for routes that have no history. */
  get present() {
    return new Reader(undefined, this.signal);
  }

  /** @param {string} route @param {Query} query */
  #call(route, query) {
    return call(route, { ...query, at: this.at }, { signal: this.signal });
  }

  /** @returns {Promise<Moment>} */
  async moment() {
    const response = await this.#call("orch/head", { namespace: "*" });
    const past = this.at !== undefined;
    const time = past ? Date.parse(response.headers.get("X-Orch-At-Time") ?? "") : Date.now();
    return { index: (await response.json()).Index, time, past };
  }

  /** @param {string} route @param {Query} query @returns {Promise<any>} */
  async get(route, query = {}) {
    return (await this.#call(route, query)).json();
  }

  /** @param {string} route @param {Query} query @returns {Promise<Paged<any>>} */
  async page(route, query = {}) {
    const response = await this.#call(route, { per_page: PAGE_ROWS, ...query });
    return { rows: await response.json(), next: response.headers.get("X-Nomad-NextToken") };
  }

  /**
   * Reads the events in the range that the query gives, whatever this reader's moment is.
   * @param {Query} query
   * @returns {Promise<LogEvent[]>}
   */
  async events(query) {
    const response = await call("orch/events", { namespace: "*", ...query }, { signal: this.signal });
    const lines = (await response.text())
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    const failure = lines.find((line) => line.error);
    if (failure) throw new ApiError(failure.retry ? 503 : 410, failure.error);
    return lines.filter((line) => line.type);
  }
}

/**
 * Turns a 403 into null, for a part of a page that the token may not be allowed to see.
 * @template T
 * @param {Promise<T>} read
 */
export function unlessDenied(read) {
  return read.catch((error) => (error.status === 403 ? null : Promise.reject(error)));
}

/** Caches the latest events that match a filter, and fetches only those that it does not have yet. */
export class Tail {
  #filter = "";
  /** The index up to which the log has been searched for `#filter`. */
  #through = 0;
  /** @type {LogEvent[]} */
  #events = [];

  /** @param {number} size */
  constructor(size) {
    this.size = size;
  }

  /** @param {PageContext} context @param {Query} filter */
  async read({ api, moment: { index } }, filter) {
    const key = JSON.stringify([filter, token.get()]);
    // The cache can also serve an earlier index, if it is not full and so has dropped no event.
    const reusable = key === this.#filter && (index >= this.#through || this.#events.length < this.size);
    const [known, through] = reusable ? [this.#events, this.#through] : [[], 0];
    const more =
      index > through ? await api.events({ ...filter, from: through && through + 1, to: index, last: this.size }) : [];
    this.#filter = key;
    this.#through = Math.max(through, index);
    this.#events = [...known, ...more].slice(-this.size);
    return this.#events.filter((event) => event.index <= index);
  }
}
