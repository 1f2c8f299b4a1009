// When to try again. The Python client's retries.py has the same rules, and one table tests both.

/** @import {Problem} from "./messages.js" */

const OPEN_ATTEMPTS = 8; // without a wait: a balancer gives each to the next replica
const FIRST_RETRY_MS = 100, LONGEST_RETRY_MS = 1000;
const MOST_FAULTS = 2; // a world that servers fail on may be the cause, and would bring down them all
export const MOST_LOSSES = 5; // to a client, an error that nobody expected can look like a broken connection
export const STEADY_MS = 10_000; // a paused world shows no progress, other than that its stream lasts
// A replica lacks the token's world, or refuses the save. Another may have it, or other weights.
const NOT_HERE = ["NOT_FOUND", "INVALID_ARGUMENT"];

/** What has gone wrong since a world last made progress. */
export class Setbacks {
  faults = 0; // servers that failed
  losses = 0; // streams that opened and then broke

  clear() {
    this.faults = this.losses = 0;
  }

  /**
   * Counts the problem, if it is a server's fault.
   * @param {Problem} problem
   */
  allowsRetry({ code, retry_ms }) {
    if (code === "INTERNAL") return ++this.faults < MOST_FAULTS;
    return code === "UNAVAILABLE" || (code === "RESOURCE_EXHAUSTED" && Boolean(retry_ms));
  }
}

/** The tries to open one stream. */
export class Attempts {
  /** Every replica has been tried, so the next try waits in a full one's line. */
  joinsLine = false;
  #wasFull = false;
  #made = 0;
  #misses = 0;
  #waitMs = FIRST_RETRY_MS;

  /**
   * Counts a refusal to resume. Returns undefined if it does not say that the world is elsewhere.
   * @param {Problem} problem
   */
  search({ code, attempts }) {
    if (!NOT_HERE.includes(code)) return undefined;
    return (this.#misses += attempts || 1) < OPEN_ATTEMPTS ? "go on" : "gone";
  }

  /**
   * Counts a refusal, and returns the milliseconds to wait.
   * @param {Problem} problem
   * @param {boolean} isResuming A game that is under way does not wait as long as a server asks.
   */
  waitAfter({ code, attempts, retry_ms }, isResuming) {
    this.#wasFull ||= code === "RESOURCE_EXHAUSTED";
    if ((this.#made += attempts || 1) < OPEN_ATTEMPTS) return 0;
    if (this.#wasFull && !this.joinsLine) return (this.joinsLine = true), 0;
    let wait = this.#waitMs;
    this.#waitMs = Math.min(2 * wait, LONGEST_RETRY_MS);
    if (retry_ms && !isResuming) [wait, this.#made, this.joinsLine] = [retry_ms, 0, false]; // and then every replica again
    return wait * (0.75 + Math.random() / 2);
  }
}
