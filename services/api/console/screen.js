// Lets a component that keeps its own state request a redraw.

const changes = new EventTarget();

export const redraw = () => void changes.dispatchEvent(new Event("change"));

/** @param {() => void} draw */
export const onRedraw = (draw) => changes.addEventListener("change", draw);

/**
 * Sleeps for `time`, or until `signal` is aborted.
 * @param {Millis} time
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function pause(time, signal) {
  return new Promise((resolve) => {
    const end = () => {
      signal?.removeEventListener("abort", end);
      resolve();
    };
    signal?.addEventListener("abort", end);
    setTimeout(end, signal?.aborted ? 0 : time);
  });
}
