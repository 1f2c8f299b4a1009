// What the world is set to, as the server tells it, and the changes that are still on their way.

/** @import {Frame, Opened, Problem, Start} from "./messages.js" */
/**
 * @typedef {{kind: "new" | "copy" | "kept"} | {kind: "save" | "pictures", file: string}} Origin
 * @typedef {{id: number, start: Start, origin: Origin, prompt?: string}} Restart `prompt` was waiting.
 */

export class Setup {
  /** in force */ prompt = "";
  /** @type {string | undefined} */ view;
  /** @type {Uint8Array[] | undefined} that the next game begins from */ images;
  /** @type {Origin} */ origin = { kind: "new" };
  /** @type {{id: number, prompt: string} | undefined} an input, until a step applies it */ waiting;
  /** @type {Restart[]} */ #restarts = [];
  #seed;

  /** @param {bigint | undefined} seed For every game. */
  constructor(seed) {
    this.#seed = seed;
  }

  get isRestarting() {
    return this.#restarts.length > 0;
  }

  /** @returns {Start} Another game like this one, with all that the player has asked for since. */
  get nextStart() {
    const asked = this.#restarts.filter(({ start }) => !start.save).at(-1)?.start;
    const { prompt, view, images } = asked ?? this;
    return { seed: this.#seed, prompt: this.waiting?.prompt ?? (prompt || undefined), view, images };
  }

  /** @param {Restart} restart The server drops a prompt that still waits. */
  ask(restart) {
    this.#restarts.push({ ...restart, prompt: this.waiting?.prompt });
    this.waiting = undefined;
  }

  /**
   * @param {Opened} opened
   * @param {boolean} isAnswer To the oldest restart.
   */
  begin(opened, isAnswer) {
    const { start = {}, origin = { kind: "new" } } = (isAnswer && this.#restarts.shift()) || {};
    Object.assign(this, { prompt: start.prompt ?? "", view: start.view, images: start.images, origin });
    this.#learn(opened);
  }

  /** @param {Opened} opened */
  resume(opened) {
    this.see(opened.frame);
    this.#learn(opened);
  }

  /** @param {Frame} frame */
  see({ prompt, prompt_id }) {
    this.prompt = prompt ?? this.prompt;
    if (this.waiting && prompt_id >= this.waiting.id) this.waiting = undefined;
  }

  /**
   * Returns the restart that was refused, if it was one.
   * @param {Problem} problem
   */
  refuse({ request_id, input_id }) {
    if (input_id === this.waiting?.id) this.waiting = undefined;
    const refused = this.#restarts.find(({ id }) => id === request_id);
    this.#restarts = this.#restarts.filter((restart) => restart !== refused);
    return refused;
  }

  /** @param {Opened} opened What the model does not say stays as it was asked for. */
  #learn({ scene, frame }) {
    this.prompt = scene?.prompt ?? this.prompt;
    this.view = scene?.view ?? this.view;
    // A save does not hold the pictures that its world began from, so its own frame stands in.
    if (scene?.from_images && this.origin.kind !== "pictures") this.images ??= [frame.data];
  }
}
