// What a client keeps so that its world can go on anywhere: a start, and the requests since.

/** @import {Frame, Problem, Start} from "./messages.js" */
/**
 * A PlayRequest, and who waits for its answer.
 * @typedef {{id: number, input?: {id: number, prompt: string}, restart?: Start, save?: {}, fork?: {},
 *   resolve?: (answer: any) => void, reject?: (why: Error) => void}} Request
 * @typedef {{pieces: Uint8Array[], frames: HeldFrame[], covered: Request[]}} Backup With the prompts that it holds.
 */
import { HeldFrame } from "./held.js";
import { bytesField, join } from "./wire.js";

const FRAMES_FIELD = 3; // of CompactSave

/** @param {HeldFrame[]} frames They are taken out of the list. */
const release = (frames = []) => frames.splice(0).forEach((frame) => frame.release());

/** Of inputs it keeps prompts and held keys only: presses belong to a moment that is past. */
export class Journal {
  /** @type {Request[]} */ unanswered = [];
  /** @type {import("./messages.js").Input & {id: number}} with the newest input's id */ held = { id: 0, keys: [] };
  paused = true;
  /** @type {Request[]} prompts, since `start` */ #applied = [];
  /** @type {Start | undefined} */ #start;
  /** @type {HeldFrame[]} that `#start` leaves out */ #lacking = [];
  /** @type {HeldFrame[]} */ #recent = [];
  /** @type {Backup | undefined} */ #arriving;
  /** @type {Backup | undefined} it has come, but its frames may not be decoded yet */ #arrived;
  /** @type {Uint8Array} the last backup as it came, which the next refers to */ #previous = new Uint8Array();

  /** @returns {Start | undefined} undefined when the world has run on with no backups */
  get start() {
    this.#adopt();
    if (!this.#start?.save || !this.#lacking.length) return this.#start;
    return { save: join([this.#start.save, ...this.#lacking.flatMap(({ file }) => bytesField(FRAMES_FIELD, file))]) };
  }

  /** @param {Start | undefined} start */
  begin(start) {
    release(this.#lacking);
    release(this.#arrived?.frames);
    release(this.#arriving?.frames);
    this.#start = start;
    this.#applied = [];
    this.#arriving = this.#arrived = undefined;
  }

  /**
   * Keep the newest frames that have come, which backups may leave out.
   * @param {Frame} frame
   */
  hold(frame, count = 0) {
    if (count) this.#recent.push(new HeldFrame(frame));
    release(this.#recent.splice(0, this.#recent.length - count));
  }

  /** @param {{kept: {offset: number, length: number}[], piece: Uint8Array, last: boolean, frames: number}} backup */
  addPiece({ kept, piece, last, frames }) {
    const backup = (this.#arriving ??= {
      pieces: [],
      frames: frames ? this.#recent.slice(-frames).map((each) => each.retain()) : [],
      covered: [...this.#applied],
    });
    backup.pieces.push(...kept.map(({ offset, length }) => this.#previous.subarray(offset, offset + length)), piece);
    if (!last) return;
    this.#adopt();
    release(this.#arrived?.frames);
    this.#previous = join(backup.pieces);
    this.#arrived = { ...backup, pieces: [] };
    this.#arriving = undefined;
  }

  #adopt() {
    const backup = this.#arrived;
    if (!backup?.frames.every(({ isReady }) => isReady)) return;
    release(this.#lacking);
    this.#start = { save: this.#previous };
    this.#lacking = backup.frames;
    this.#applied = this.#applied.filter((request) => !backup.covered.includes(request));
    this.#arrived = undefined;
  }

  /**
   * A step's last frame answers the prompts that it applied.
   * @param {Frame} frame
   */
  see({ remaining, prompt_id }) {
    if (remaining) return;
    for (const request of this.unanswered) {
      if (request.restart) break; // what follows is for the next world
      if (request.input && request.input.id <= prompt_id) this.#applied.push(request);
    }
    this.unanswered = this.unanswered.filter((request) => !this.#applied.includes(request));
  }

  /** @param {"restart" | "save" | "fork"} kind */
  awaits(kind) {
    return this.unanswered.some((request) => request[kind]);
  }

  /**
   * Take off the oldest request of this kind: only refusals come out of order.
   * @param {"restart" | "save" | "fork"} kind
   */
  answer(kind) {
    const place = this.unanswered.findIndex((request) => request[kind]);
    if (place < 0) return undefined;
    // Prompts that still waited at a restart were meant for the old world.
    return (kind === "restart" ? this.unanswered.splice(0, place + 1) : this.unanswered.splice(place, 1)).at(-1);
  }

  /**
   * Take off the refused request. An older server quotes only inputs, and otherwise means the oldest other.
   * @param {Problem} problem
   */
  refuse({ request_id, input_id }) {
    const refused = this.unanswered.find(({ id, input }) =>
      request_id ? id === request_id : (input?.id ?? 0) === input_id);
    this.unanswered = this.unanswered.filter((request) => request !== refused);
    return refused;
  }

  /**
   * The requests that a new stream has to be sent, in order.
   * @param {boolean} fromStart
   */
  resume(fromStart) {
    release(this.#arriving?.frames);
    this.#arriving = undefined;
    const requests = [...(fromStart ? this.#applied.splice(0) : []), ...this.unanswered];
    const prompt = requests.filter(({ input }) => input).at(-1);
    return (this.unanswered = requests.filter((request) => !request.input || request === prompt));
  }
}
