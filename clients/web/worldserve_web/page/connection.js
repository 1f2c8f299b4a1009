// A real-time session through a worldserve gateway, which reconnects by itself. Uses no DOM.

import { decode, encode } from "./wire.js";

/**
 * Messages keep the field names of world.proto.
 * @typedef {{name: string, bindings: string[], momentary: boolean}} Key
 * @typedef {{name: string, title: string, width: number, height: number, aspect: number,
 *   fps: number, frames_per_step: number, keys: Key[], takes_mouse: boolean,
 *   takes_prompt: boolean, start_images: number}} World
 * @typedef {{input_wait: number, queue: number, model: number, encode: number, total: number}} Timings
 * @typedef {{index: number, data: Uint8Array<ArrayBuffer>, ended: boolean, input_id: number,
 *   tick: number, timings?: Timings}} Frame
 * @typedef {{world: World, frame: Frame, seed: number | bigint, world_token: string}} Opened
 * @typedef {{code: string, message: string, retry_ms?: number, input_id?: number}} Problem
 * @typedef {{seed?: number | bigint, prompt?: string, save?: Uint8Array, images?: Uint8Array[]}} Start
 * @typedef {{keys?: string[], mouse_x?: number, mouse_y?: number, prompt?: string}} Input
 *
 * @typedef {object} Listener
 * @property {(opened: Opened, how: "new" | "resumed" | "restarted") => void} opened
 * @property {(frame: Frame) => void} frame Call `frameUsed` once for each.
 * @property {(problem: Problem) => void} rejected A request was refused; the session goes on.
 * @property {(problem: Problem) => void} retrying The server is full, loading or out of reach.
 * @property {(problem: Problem) => void} failed Nothing more happens until `connect` is called.
 */

const CREDIT_WINDOW = 8; // frames that may be on their way
const FIRST_RETRY_MS = 100, LONGEST_RETRY_MS = 2000;
const SILENCE_MS = 5000; // a socket that owes us frames for this long is dead
const LOST = { code: "UNAVAILABLE", message: "the connection was lost" };

export class WorldConnection {
  /** The bearer token, if the server needs one. */
  token = "";
  #base;
  #listener;
  #options;
  /** @type {import("./wire.js").Schema | undefined} */ #schema;
  /** @type {WebSocket | undefined} */ #socket;
  /** @type {Uint8Array | undefined} to continue from, if the server no longer has the world */ #fallback;
  /** @type {{resolve: (blob: Uint8Array) => void, reject: (why: Error) => void}[]} */ #saves = [];
  /** @type {ReturnType<typeof setTimeout> | undefined} */ #timer;
  #worldToken = "";
  #isOpen = false;
  #paused = true;
  #inputId = 0;
  #creditsOwed = 0;
  #failures = 0;

  /**
   * The world begins paused.
   * @param {string | URL} base The gateway's address, ending in a slash.
   * @param {Listener} listener
   * @param {{codec?: "jpeg" | "png" | "webp", quality?: number, start?: Start}} options
   */
  constructor(base, listener, options = {}) {
    this.#base = base;
    this.#listener = listener;
    this.#options = options;
  }

  async connect() {
    this.#drop();
    try {
      this.#schema ??= await (await fetch(new URL("schema.json", this.#base))).json();
    } catch {
      return this.#end(LOST);
    }
    const url = new URL("ws", this.#base);
    url.protocol = url.protocol.replace("http", "ws");
    const token = btoa(String.fromCharCode(...new TextEncoder().encode(this.token)));
    const bearer = `bearer.${token.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
    const socket = (this.#socket = new WebSocket(url, ["worldserve.v1", ...(token ? [bearer] : [])]));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => (this.#open(), this.#expectAnswer(true));
    socket.onmessage = (event) => this.#receive(new Uint8Array(event.data));
    socket.onclose = () => this.#end(LOST);
    this.#expectAnswer(true);
  }

  /** Frees the slot at once. */
  close() {
    this.#send({ close: {} });
    this.#worldToken = "";
    this.#drop();
  }

  /**
   * Keys stay down until the next input. Returns the id that frames quote once it is applied.
   * @param {Input} input
   */
  input(input) {
    this.#send({ input: { ...input, id: ++this.#inputId } });
    return this.#inputId;
  }

  /** @param {boolean} paused */
  pause(paused) {
    this.#paused = paused;
    this.#send({ pause: paused });
    if (!this.#isOpen) return;
    this.#expectAnswer(!paused);
    if (!paused) this.#fallback = undefined;
  }

  /** @param {Start} start */
  restart(start = {}) {
    this.#fallback = undefined;
    this.#send({ restart: start });
  }

  /** @returns {Promise<Uint8Array>} */
  save() {
    if (!this.#isOpen) return Promise.reject(new Error(LOST.message));
    this.#send({ save: {} });
    return new Promise((resolve, reject) => this.#saves.push({ resolve, reject }));
  }

  /** Lets the server send one more frame. */
  frameUsed() {
    if (++this.#creditsOwed < CREDIT_WINDOW / 4) return;
    this.#send({ credit: this.#creditsOwed });
    this.#creditsOwed = 0;
  }

  #open() {
    const { codec = "jpeg", quality, start } = this.#options;
    const enums = this.#schema?.enums ?? {};
    this.#send({
      open: {
        mode: enums.MODE_REALTIME,
        codec: enums[`CODEC_${codec.toUpperCase()}`],
        quality,
        resumable: true,
        world_token: this.#worldToken,
        start: this.#fallback ? { save: this.#fallback } : start,
      },
    }, true);
  }

  /** @param {Uint8Array} bytes */
  #receive(bytes) {
    if (!this.#schema) return;
    const { opened, frame, saved, rejected, failed } = decode(this.#schema, "PlayResponse", bytes);
    this.#expectAnswer(!this.#paused);
    if (frame) this.#listener.frame(frame);
    if (opened) this.#opened(opened);
    if (rejected) this.#listener.rejected(rejected);
    if (failed) this.#end(failed);
    if (saved && (saved.draining || this.#paused)) this.#fallback = saved.blob;
    if (saved && !saved.draining) this.#saves.shift()?.resolve(saved.blob);
  }

  /** @param {Opened} opened */
  #opened(opened) {
    const how = this.#isOpen ? "restarted" : this.#worldToken || this.#fallback ? "resumed" : "new";
    this.#worldToken = opened.world_token;
    if (!this.#isOpen) {
      this.#isOpen = true;
      this.#failures = this.#creditsOwed = 0;
      this.pause(this.#paused);
      this.#send({ credit: CREDIT_WINDOW });
    }
    this.#listener.opened(opened, how);
  }

  /** @param {Problem} problem */
  #end(problem) {
    const wasOpening = !this.#isOpen && Boolean(this.#worldToken || this.#fallback);
    this.#drop();
    const worldIsGone = wasOpening && ["NOT_FOUND", "INVALID_ARGUMENT"].includes(problem.code);
    if (worldIsGone) {
      this.#worldToken = "";
      this.#fallback = undefined;
    } else if (problem.code !== "UNAVAILABLE" && !problem.retry_ms) {
      return this.#listener.failed(problem);
    }
    const backoff = Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, LONGEST_RETRY_MS);
    const wait = this.#worldToken ? backoff : problem.retry_ms || backoff;
    this.#timer = setTimeout(() => this.connect(), wait * (0.75 + Math.random() / 2));
    this.#listener.retrying(problem);
  }

  #drop() {
    clearTimeout(this.#timer);
    if (this.#socket) this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket?.close();
    this.#socket = undefined;
    this.#isOpen = false;
    for (const { reject } of this.#saves.splice(0)) reject(new Error(LOST.message));
  }

  /** @param {boolean} expected */
  #expectAnswer(expected) {
    clearTimeout(this.#timer);
    const unsent = this.#socket?.bufferedAmount ?? 0;
    const isUploading = () => (this.#socket?.bufferedAmount ?? 0) < unsent;
    const giveUp = () => (isUploading() ? this.#expectAnswer(true) : this.#end(LOST));
    if (expected) this.#timer = setTimeout(giveUp, SILENCE_MS);
  }

  /** @param {object} request */
  #send(request, isFirst = false) {
    if (this.#schema && (this.#isOpen || isFirst)) {
      this.#socket?.send(encode(this.#schema, "PlayRequest", request));
    }
  }
}
