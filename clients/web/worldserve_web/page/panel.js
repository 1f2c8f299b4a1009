// The live figures: frames a second, their bit rate, and where the time from key to screen goes.

/** @import {Frame} from "./messages.js" */

const REFRESH_MS = 250, PRESSES_AVERAGED = 5;

export class Panel {
  /** @type {number[]} */ #paints = [];
  /** @type {{id: number, at: number, isPress: boolean}[]} */ #inputs = [];
  /** @type {Record<string, number>[]} */ #journeys = [];
  /** @type {{at: number, bytes: number}[]} */ #arrivals = [];
  #root;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    setInterval(() => this.#refresh(), REFRESH_MS);
  }

  /**
   * @param {number} id
   * @param {boolean} isPress
   */
  sent(id, isPress) {
    this.#inputs.push({ id, at: performance.now(), isPress });
  }

  /** @param {string} codec */
  opened(codec) {
    this.#show("codec", `frames as ${codec}`);
  }

  /** @param {Frame} frame */
  received({ data }) {
    this.#arrivals.push({ at: performance.now(), bytes: data.length });
  }

  /**
   * @param {Frame} frame
   * @param {number} arrived
   */
  painted({ input_id, timings }, arrived) {
    if (!timings) return void (this.#inputs = []);
    const now = performance.now();
    this.#paints.push(now);
    const applied = this.#inputs.filter(({ id }) => id <= input_id);
    this.#inputs = this.#inputs.slice(applied.length);
    const press = applied.filter(({ isPress }) => isPress).at(-1);
    if (!press) return;
    // The server times the newest input, which may be a later move of the mouse.
    const tick = applied[applied.length - 1].at - press.at + timings.input_wait / 1000;
    const model = timings.model / 1000;
    const server = timings.total / 1000 - model;
    const network = Math.max(0, arrived - press.at - tick - model - server);
    this.#journeys.push({ total: now - press.at, tick, model, server, network, screen: now - arrived });
    this.#journeys = this.#journeys.slice(-PRESSES_AVERAGED);
  }

  #refresh() {
    const paints = (this.#paints = this.#paints.filter((at) => at > performance.now() - 1000));
    const span = paints[paints.length - 1] - paints[0];
    this.#show("fps", span ? ((1000 * (paints.length - 1)) / span).toFixed(0) : "–");
    this.#arrivals = this.#arrivals.filter(({ at }) => at > performance.now() - 1000);
    const kilobits = this.#arrivals.reduce((sum, { bytes }) => sum + bytes, 0) / 125;
    this.#show("rate", kilobits ? `${kilobits.toFixed(0)} kbit/s` : "–");
    for (const part of Object.keys(this.#journeys[0] ?? {})) {
      const mean = this.#journeys.reduce((sum, each) => sum + each[part], 0) / this.#journeys.length;
      this.#show(part, `${mean.toFixed(part === "total" ? 0 : 1)} ms`);
      const bar = this.#root.querySelector(`.bar > .${part}`);
      if (bar instanceof HTMLElement) bar.style.flexGrow = String(mean);
    }
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  #show(name, text) {
    this.#root.querySelector(`[data-figure=${name}]`)?.replaceChildren(text);
  }
}
