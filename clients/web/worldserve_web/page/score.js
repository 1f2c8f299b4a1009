// A game's named numbers and its score: the number named so, the total reward, or the frames survived.

/** @import {Frame} from "./messages.js" */
/**
 * All that a score needs to go on in another page.
 * @typedef {{totals: [number, number][], best?: number, endedAt?: number, hasRewards: boolean,
 *   canEnd: boolean, own?: number}} Tally
 */

const FRAMES_KEPT = 1024; // further than a world goes back when it moves to another server
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2, useGrouping: false });
const SMALL_NUMBER = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
const format = (value) => (Math.abs(value) < 0.1 ? SMALL_NUMBER : NUMBER).format(value);

export class Score {
  /** @type {Map<number, number>} the total reward at each recent frame's index */ #totals = new Map();
  #total = 0;
  #counted = 0; // the total reward, or the frames survived
  /** @type {number | undefined} the model's own score */ #own;
  #bestBefore = -Infinity; // of earlier games; rewards can be negative
  #endedAt = Infinity; // the world is drawn on until our pause arrives, which earns nothing
  #hasRewards = false;
  #hasPlayed = false;
  #canEnd = false; // in a world that never ends, no run is better than another
  /** @type {string[]} */ #names = [];
  #elements;

  /** @param {Record<"score" | "best" | "bestName" | "numbers", HTMLElement>} elements */
  constructor(elements) {
    this.#elements = elements;
  }

  get #shown() {
    return this.#own ?? this.#counted;
  }

  get summary() {
    if (this.#own !== undefined) return `Score ${format(this.#own)}`;
    return this.#hasRewards ? `Total reward ${format(this.#shown)}` : `${this.#shown} frames survived`;
  }

  /** The index of the frame that ended the game. */
  get endedAt() {
    return this.#endedAt;
  }

  /** @returns {Tally} */
  get tally() {
    const finite = (/** @type {number} */ value) => (Number.isFinite(value) ? value : undefined);
    const best = finite(this.#bestBefore), endedAt = finite(this.#endedAt);
    const hasRewards = this.#hasRewards, canEnd = this.#canEnd;
    return { totals: [...this.#totals], best, endedAt, hasRewards, canEnd, own: this.#own };
  }

  set tally({ totals, best = -Infinity, endedAt = Infinity, hasRewards, canEnd, own }) {
    this.#own = own;
    this.#totals = new Map(totals);
    this.#total = totals.at(-1)?.[1] ?? 0;
    this.#hasPlayed = totals.length > 1;
    [this.#bestBefore, this.#endedAt, this.#hasRewards, this.#canEnd] = [best, endedAt, hasRewards, canEnd];
    this.#count(totals.at(-1)?.[0] ?? 0);
  }

  /**
   * A save does not hold the reward so far, so a loaded game also counts from 0.
   * @param {Frame} first
   */
  newGame(first) {
    if (this.#hasPlayed) this.#bestBefore = Math.max(this.#bestBefore, this.#shown);
    this.#totals = new Map([[first.index, (this.#total = 0)]]);
    this.#endedAt = Infinity;
    this.#hasPlayed = false;
  }

  /**
   * For a resumed world's latest frame, which may or may not have come before.
   * @param {Frame} latest
   */
  resume(latest) {
    if (!this.#totals.has(latest.index)) this.add(latest);
  }

  /**
   * For every frame, as not all are painted. One that is drawn again replaces its earlier reward.
   * @param {Frame} frame
   */
  add({ index, reward, ended }) {
    this.#endedAt = ended ? Math.min(this.#endedAt, index) : Infinity;
    this.#hasPlayed = true;
    this.#canEnd ||= ended;
    this.#hasRewards ||= reward !== undefined;
    this.#totals.set(index, (this.#total = (this.#totals.get(index - 1) ?? this.#total) + (reward ?? 0)));
    this.#totals.delete(index - FRAMES_KEPT);
  }

  /** @param {Frame} frame */
  show({ index, info }) {
    const { score, best, bestName, numbers } = this.#elements;
    this.#count(index);
    this.#own = info.score;
    const hasOwn = this.#own !== undefined;
    score.textContent = format(this.#shown);
    score.title = hasOwn ? "Score" : this.#hasRewards ? "Total reward" : "Frames survived";
    best.textContent = format(Math.max(this.#bestBefore, this.#shown));
    bestName.textContent = hasOwn ? "best score" : this.#hasRewards ? "best reward" : "best run";
    best.parentElement?.toggleAttribute("hidden", !this.#hasRewards && !this.#canEnd);
    // A game's first picture may have no numbers yet, and their names then stay in place.
    const names = Object.keys(info).filter((name) => name !== "score");
    if (names.length) this.#names = names.sort((a, b) => a.localeCompare(b));
    /** @type {[string, number | undefined][]} */
    const rows = this.#names.map((name) => [name, info[name]]);
    // A game's first picture does not yet tell whether it gives rewards.
    if (this.#hasRewards || (hasOwn && index > 0)) rows.unshift([this.#hasRewards ? "total reward" : "frames survived", this.#counted]);
    numbers.replaceChildren(...rows.map(([name, value]) => {
      const row = document.createElement("div");
      row.appendChild(document.createElement("dt")).textContent = name;
      row.appendChild(document.createElement("dd")).textContent = value === undefined ? "–" : format(value);
      return row;
    }));
  }

  /** @param {number} index */
  #count(index) {
    const counted = Math.min(index, this.#endedAt);
    this.#counted = this.#hasRewards ? (this.#totals.get(counted) ?? this.#total) : counted;
  }
}
