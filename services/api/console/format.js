// Formats numbers and times for display.

const UNITS = /** @type {const} */ ([
  ["d", 86_400],
  ["h", 3_600],
  ["m", 60],
  ["s", 1],
]);

/**
 * Converts a time from the API, which is either text or nanoseconds.
 * @param {string | number} time
 * @returns {Millis}
 */
export function millis(time) {
  return typeof time === "number" ? time / 1e6 : Date.parse(time);
}

/** @param {Millis} span */
export function duration(span) {
  const seconds = Math.max(0, span / 1000);
  const [unit, length] = UNITS.find(([, length]) => seconds >= length) ?? UNITS[3];
  return `${Math.floor(seconds / length)}${unit}`;
}

/**
 * Formats a time in the browser's time zone, in the form that a date input takes.
 * @param {Millis} time
 */
export function localTime(time) {
  if (!Number.isFinite(time)) return "";
  return new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** @param {Millis} time */
export const dateAndTime = (time) => localTime(time).replace("T", " ");

/** @param {Millis} time */
export const timeOfDay = (time) => localTime(time).slice(11);

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${number(Number((count / 1024 ** power).toFixed(1)))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} count */
export const megabytes = (count) => bytes(count * 2 ** 20);

/** @param {number} count */
export const megahertz = (count) => (count < 1000 ? `${count} MHz` : `${number(Math.round(count / 100) / 10)} GHz`);

/** @param {string} id */
export const short = (id) => id.slice(0, 8);

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
