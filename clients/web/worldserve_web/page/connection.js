// A real-time session through a worldserve gateway, which reconnects by itself. Uses no DOM.

/** @import {Frame, Input, Listener, Opened, Problem, Start, Waiting} from "./messages.js" */
import { Journal } from "./journal.js";
import { Place } from "./place.js";
import { Attempts, MOST_LOSSES, STEADY_MS, Setbacks } from "./retries.js";
import { PlaySocket } from "./socket.js";
import { decodableVideos } from "./video.js";

const FRAMES_ON_THEIR_WAY = 8, FEWEST_CREDITS = 3; // a credit is one step
const SILENCE_MS = 5000; // a socket that owes us frames for this long is dead
const LINE_SILENCE_MS = 10_000; // the server repeats the place every 2 s
const SLOW_MS = 60_000; // for a start or a slow world's step, which encoders or a CPU can hold up
const LOST = { code: "UNAVAILABLE", message: "the connection was lost" };
const WORLD_IS_KEPT = ["DEADLINE_EXCEEDED", "UNAUTHENTICATED"];

/** @param {Problem} problem A player needed the slot of a world that stood still, and its save has come. */
export const isSetAside = ({ code, retry_ms }) => code === "DEADLINE_EXCEEDED" && Boolean(retry_ms);

export const State = Object.freeze({
  CLOSED: "closed", // before `connect`, and after `close`
  OPENING: "opening", // a try is under way
  OPEN: "open",
  WAITING: "waiting", // between tries
  FAILED: "failed", // until `connect`
});

export class WorldConnection {
  /** The bearer token, if the server needs one. */
  token = "";
  #base;
  #listener;
  #options;
  /** @type {(typeof State)[keyof typeof State]} */ #state = State.CLOSED;
  /** @type {import("./wire.js").Schema | undefined} */ #schema;
  /** @type {number[]} */ #videos = [];
  /** @type {PlaySocket | undefined} */ #socket;
  /** @type {ReturnType<typeof setTimeout> | undefined} */ #retryTimer;
  /** @type {Opened | undefined} the newest */ #opened;
  /** @type {WeakSet<Frame>} this socket's frames that end a step */ #owing = new WeakSet();
  #journal = new Journal();
  #place = new Place();
  #setbacks = new Setbacks();
  #attempts = new Attempts();
  #worldToken = "";
  #requestId = 0;
  #newest = 0; // the highest index received in this game
  #openedAt = 0;
  #creditsOwed = 0;
  #silenceMs = SLOW_MS;

  /**
   * The world begins paused.
   * @param {string | URL} base The gateway's address, ending in a slash.
   * @param {Listener} listener
   * @param {{codec?: "jpeg" | "png" | "webp" | "video", quality?: number, backups?: boolean,
   *   start?: Start, worldToken?: string, resumeFrom?: Start}} options To go on with another
   *   connection's world, give a `worldToken` from its `fork`, its `lastStart` as `resumeFrom`, or both.
   *   With "video", frames come with a `picture` if the browser can decode them, and otherwise as JPEG.
   */
  constructor(base, listener, options = {}) {
    this.#base = base;
    this.#listener = listener;
    this.#options = options;
    this.#worldToken = options.worldToken ?? "";
    this.#journal.begin(options.resumeFrom);
  }

  get state() {
    return this.#state;
  }

  /** Whoever holds it can take over this world. */
  get worldToken() {
    return this.#worldToken;
  }

  /** What the world would go on from on another server: the newest save or backup, or else its start. */
  get lastStart() {
    return this.#journal.start;
  }

  connect() {
    this.#setbacks.clear();
    this.#attempts = new Attempts();
    return this.#dial();
  }

  /** Frees the slot at once. */
  close() {
    this.#send({ close: {} });
    this.#enter(State.CLOSED);
    this.#forgetWorld();
    for (const { reject } of this.#journal.unanswered.splice(0)) reject?.(new Error("the world is closed"));
  }

  /**
   * Keys stay down until the next input. Returns the id that frames quote once it is applied.
   * @param {Input} input
   */
  input(input) {
    const { held, unanswered } = this.#journal, { keys = [], prompt } = input, id = ++held.id;
    const requestId = this.#send({ input: { ...input, id } });
    // Or the server refuses them, and the keys before stay down.
    if (keys.every((key) => this.#opened?.world.keys.some(({ name }) => name === key))) held.keys = keys;
    held.axes = input.axes;
    if (prompt !== undefined) unanswered.push({ id: requestId, input: { id, prompt } });
    return id;
  }

  /** @param {boolean} paused A paused world holds no seat, and no place in the line unless it is reserving. */
  pause(paused) {
    if (paused && this.#place.isReserving) return;
    this.#journal.paused = paused;
    this.#place.isReserving = false;
    if (paused && this.#state === State.OPEN) this.#place.leave();
    this.#send({ pause: paused });
    this.#expectAnswer();
  }

  /** Pauses but stays in the line, so that the game does not start unwatched. The seat is then kept for 10 s. */
  reserve() {
    if (this.#place.isReserving) return;
    this.#journal.paused = this.#place.isReserving = true;
    this.#send({ reserve: {} });
  }

  /** @param {Start} start Returns the id that its rejection would quote as `request_id`. */
  restart(start = {}) {
    return this.#keep({ restart: start });
  }

  /** @returns {Promise<Uint8Array>} */
  save() {
    return this.#ask({ save: {} });
  }

  /** @returns {Promise<string>} The token of an exact copy, to be opened within 30 s. */
  fork() {
    return this.#ask({ fork: {} });
  }

  /**
   * A step's last frame lets the server draw one more.
   * @param {Frame} frame
   */
  frameUsed(frame) {
    frame.picture?.then((bitmap) => bitmap?.close());
    if (this.#owing.delete(frame)) this.#creditsOwed++;
    if (this.#creditsOwed < this.#creditWindow / 3 && !this.#socket?.isReceiptDue) return;
    this.#send({ credit: this.#creditsOwed, receipt: this.#socket?.takeReceipt() });
    this.#creditsOwed = 0;
  }

  get #hasWorld() {
    return Boolean(this.#worldToken || this.#journal.start);
  }

  get #creditWindow() {
    const steps = FRAMES_ON_THEIR_WAY / (this.#opened?.world.frames_per_step ?? 1);
    return Math.max(FEWEST_CREDITS, Math.floor(steps));
  }

  /** @param {Record<string, unknown>} request */
  #send(request) {
    const id = ++this.#requestId;
    if (this.#state === State.OPEN) this.#socket?.send({ id, ...request });
    return id;
  }

  /** @param {Omit<import("./journal.js").Request, "id">} request It goes to each new socket until it is answered. */
  #keep(request) {
    const id = this.#send(request);
    this.#journal.unanswered.push({ id, ...request });
    this.#expectAnswer();
    return id;
  }

  /** @param {{save?: {}, fork?: {}}} request */
  #ask(request) {
    if (this.#state === State.CLOSED || this.#state === State.FAILED) return Promise.reject(new Error(LOST.message));
    return new Promise((resolve, reject) => this.#keep({ ...request, resolve, reject }));
  }

  /** @param {(typeof State)[keyof typeof State]} state Any but OPEN, so the socket goes. */
  #enter(state) {
    this.#state = state;
    clearTimeout(this.#retryTimer);
    this.#place.leave();
    this.#place.isReserving = false;
    this.#socket?.close();
    this.#socket = undefined;
  }

  async #dial() {
    this.#enter(State.OPENING);
    this.#schema ??= await fetch(new URL("schema.json", this.#base)).then((reply) => reply.json()).catch(() => {});
    if (this.#schema && this.#options.codec === "video") this.#videos = await decodableVideos(this.#schema);
    if (this.#state !== State.OPENING || this.#socket) return; // closed or connected meanwhile
    if (!this.#schema) return this.#end(LOST);
    this.#socket = this.#openSocket(this.#schema, () => ({ world_token: this.#worldToken, wait: this.#attempts.joinsLine }));
  }

  /**
   * @param {import("./wire.js").Schema} schema
   * @param {() => {world_token?: string, wait?: boolean}} more Of its `open`.
   */
  #openSocket(schema, more) {
    /** @type {PlaySocket} */
    const socket = new PlaySocket(this.#base, this.token, schema, {
      accepted: () => {
        const { codec = "jpeg", quality, backups = true, start } = this.#options, { paused } = this.#journal;
        socket.send({
          open: {
            mode: schema.enums.MODE_REALTIME,
            codec: schema.enums[`CODEC_${codec === "video" ? "JPEG" : codec.toUpperCase()}`],
            videos: this.#videos,
            adaptive: true,
            quality,
            resumable: true,
            may_set_aside: true,
            backups,
            holds_frames: true,
            paused,
            returning: this.#hasWorld && !this.#place.gaveWay,
            start: this.#hasWorld ? this.#journal.start : start,
            ...more(),
          },
        });
        socket.expectAnswer(SLOW_MS);
      },
      received: (response) => {
        if (socket === this.#place.scout && !response.opened) return this.#place.recallScout();
        if (socket === this.#place.scout) this.#moveTo(socket);
        this.#receive(response);
        this.#expectAnswer();
      },
      lost: () => (socket === this.#place.scout ? this.#place.recallScout() : this.#end(LOST)),
    });
    socket.expectAnswer(SILENCE_MS);
    return socket;
  }

  /** @param {Waiting} waiting */
  #waitInLine({ place, gave_way, look_elsewhere }) {
    const journal = this.#journal, isOpen = this.#state === State.OPEN;
    if (!isOpen) this.#place.isReserving = journal.paused;
    else if (journal.paused && !this.#place.isReserving) return; // it crossed our pause
    this.#socket?.expectAnswer(place ? LINE_SILENCE_MS : SLOW_MS);
    if (place && isOpen && !this.#place.number) this.save().catch(() => {}); // so that a move would lose nothing
    if (place) (this.#place.number = place), this.#setbacks.clear();
    else this.#place.leave();
    if (isOpen) this.#place.gaveWay = Boolean(gave_way);
    const mayMove = !isOpen || (journal.start && !journal.awaits("save"));
    if (look_elsewhere && mayMove && this.#schema) {
      // Without the token, a paused world too is refused where there is no seat.
      this.#place.scout ??= this.#openSocket(this.#schema, () => (journal.start ? {} : { world_token: this.#worldToken }));
    }
    const why = gave_way === this.#schema?.enums.GAVE_WAY_IDLE ? "idle" : "turn";
    if (place || isOpen) this.#listener.waiting?.(place, gave_way ? why : undefined);
  }

  /** @param {PlaySocket} scout */
  #moveTo(scout) {
    this.#send({ close: {} });
    this.#place.scout = undefined;
    this.#enter(State.OPENING);
    this.#socket = scout;
  }

  /** @param {any} response */
  #receive({ opened, frame, backup, saved, forked, rejected, failed, waiting }) {
    if (waiting) this.#waitInLine(waiting);
    if (failed) this.#end(failed);
    if (opened) this.#begin(opened);
    if (frame) this.#addFrame(frame);
    if (backup) this.#journal.addPiece(backup);
    if (rejected) this.#refuse(rejected);
    if (forked) this.#answer("fork")?.resolve?.(forked.world_token);
    if (saved) this.#journal.begin({ save: saved.blob });
    if (saved?.draining) (this.#setbacks.losses = 0), this.#end(LOST);
    else if (saved) this.#answer("save")?.resolve?.(saved.blob);
  }

  /** @param {"restart" | "save" | "fork"} kind */
  #answer(kind) {
    this.#setbacks.clear();
    return this.#journal.answer(kind);
  }

  /** @param {Problem} problem */
  #refuse(problem) {
    this.#setbacks.clear();
    const reject = this.#journal.refuse(problem)?.reject;
    if (reject) reject(Object.assign(new Error(problem.message), { code: problem.code }));
    else this.#listener.rejected(problem);
  }

  /** @param {Problem} problem */
  #refuseAll(problem) {
    for (const { id, input } of this.#journal.unanswered) {
      this.#refuse({ ...problem, request_id: id, input_id: input?.id ?? 0 });
    }
  }

  /** @param {Frame} frame */
  #addFrame(frame) {
    const stepMs = (frame.timings?.total ?? 0) / 1000;
    this.#silenceMs = SILENCE_MS + 3 * stepMs;
    this.#journal.see(frame);
    this.#journal.hold(frame, this.#opened?.held_frames);
    if (!this.#opened?.backups) this.#journal.begin(undefined);
    // Frames also come while a request waits that may break this stream too.
    if (frame.index > this.#newest && !this.#journal.unanswered.length) this.#setbacks.clear();
    this.#newest = Math.max(this.#newest, frame.index);
    if (!frame.remaining) this.#owing.add(frame);
    this.#listener.frame(frame);
  }

  /** @param {Opened} opened */
  #begin(opened) {
    const how = this.#state === State.OPEN ? "restarted" : this.#hasWorld ? "resumed" : "new";
    const hasMoved = opened.world_token !== this.#worldToken;
    this.#opened = opened;
    this.#worldToken = opened.world_token;
    this.#journal.hold(opened.frame, opened.held_frames);
    this.#silenceMs = SLOW_MS; // until a step shows how long they take
    if (how !== "resumed") {
      const start = (how === "new" ? this.#options.start : this.#answer("restart")?.restart) ?? {};
      this.#journal.begin(start.save ? start : { ...start, seed: opened.seed });
      this.#newest = opened.frame.index;
    }
    if (how !== "restarted") this.#catchUp(opened.frame, hasMoved);
    this.#listener.opened(opened, how);
  }

  /**
   * @param {Frame} latest
   * @param {boolean} hasMoved
   */
  #catchUp(latest, hasMoved) {
    this.#state = State.OPEN;
    this.#openedAt = performance.now();
    this.#attempts = new Attempts();
    this.#creditsOwed = 0;
    this.#owing = new WeakSet();
    if (!hasMoved) this.#journal.see(latest);
    for (const request of this.#journal.resume(hasMoved)) this.#send(request);
    this.#place.gaveWay = false;
    this.#send(this.#place.isReserving ? { reserve: {} } : { pause: this.#journal.paused });
    this.#send({ input: this.#journal.held });
    this.#send({ credit: this.#creditWindow });
  }

  /** @param {Problem} problem */
  #end(problem) {
    const wasOpen = this.#state === State.OPEN, setbacks = this.#setbacks, { paused, unanswered } = this.#journal;
    // A gateway that takes the socket and hangs up without a word may do so for ever, as for a start that is too large.
    const broke = wasOpen || (problem === LOST && this.#socket?.wasAccepted);
    if (isSetAside(problem) && (this.#place.number || !paused || unanswered.some(({ save }) => !save))) {
      this.#dial(); // it is wanted again already
      return;
    }
    this.#enter(State.WAITING);
    const search = this.#hasWorld && !wasOpen ? this.#attempts.search(problem) : undefined;
    if (!search && !setbacks.allowsRetry(problem)) return this.#fail(problem);
    if (search === "gone") this.#forgetWorld();
    if (wasOpen && paused && !unanswered.length && performance.now() - this.#openedAt > STEADY_MS) setbacks.losses = 0;
    if (broke && ++setbacks.losses >= MOST_LOSSES) {
      problem = { ...LOST, message: `the connection broke ${MOST_LOSSES} times in a row` };
      if (!wasOpen || !unanswered.length) return this.#fail(problem);
      this.#refuseAll(problem);
      if (this.#state !== State.WAITING) return; // the listener has closed it
    }
    const wait = wasOpen ? 0 : this.#attempts.waitAfter(problem, this.#hasWorld);
    if (wait) this.#retryTimer = setTimeout(() => this.#dial(), wait);
    else this.#dial(); // a hidden tab's timers are slow
    if (wait || wasOpen) this.#listener.retrying(problem);
  }

  /** @param {Problem} problem */
  #fail(problem) {
    this.#enter(State.FAILED);
    if (!WORLD_IS_KEPT.includes(problem.code)) this.#forgetWorld();
    this.#refuseAll(problem);
    this.#listener.failed(problem);
  }

  #forgetWorld() {
    this.#worldToken = "";
    this.#journal.begin(undefined);
  }

  #expectAnswer() {
    if (this.#state !== State.OPEN) return;
    const journal = this.#journal; // a save is one message, which a thin line takes long to bring
    const isSlow = journal.awaits("restart") || journal.awaits("save") || (journal.paused && journal.awaits("fork"));
    this.#socket?.expectAnswer(isSlow ? SLOW_MS : this.#place.number ? LINE_SILENCE_MS : journal.paused ? 0 : this.#silenceMs);
  }
}
