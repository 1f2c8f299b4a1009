// Decodes frames, and paints them at an even pace.

/** @import {Frame, World} from "./messages.js" */
/** @typedef {{frame: Frame, arrived: number, bitmap?: ImageBitmap | null}} Waiting */

const CANVAS_HEIGHT = 768; // enlarged here rather than by CSS, so that clips are crisp too
const PACING_FRAMES = 45;

export class Screen {
  /** @type {Waiting[]} */ #waiting = [];
  /** @type {number[]} each recent frame's arrival, less its time on the world's clock */ #delays = [];
  #canvas;
  #context;
  #painted;
  #used;
  #periodMs = 0;
  #frameMs = 0;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {(frame: Frame, arrived: number) => void} painted
   * @param {(frame: Frame) => void} used Called once for each frame, painted or not.
   */
  constructor(canvas, painted, used) {
    this.#canvas = canvas;
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
    this.#painted = painted;
    this.#used = used;
    const everyPaint = () => (this.#paintDue(), requestAnimationFrame(everyPaint));
    everyPaint();
  }

  /**
   * Drop what is waiting, and show a world's first picture.
   * @param {World} world
   * @param {Frame} frame
   */
  begin(world, frame) {
    const height = Math.max(CANVAS_HEIGHT, world.height), width = Math.round(height * world.aspect);
    if (this.#canvas.width !== width || this.#canvas.height !== height) {
      Object.assign(this.#canvas, { width, height });
    }
    this.#context.imageSmoothingEnabled = world.height > CANVAS_HEIGHT / 3;
    this.#frameMs = 1000 / world.fps;
    this.#periodMs = this.#frameMs * world.frames_per_step;
    this.#waiting.splice(0).forEach((entry) => this.#discard(entry));
    this.#delays = [];
    this.add(frame);
  }

  /** @param {Frame} frame */
  add(frame) {
    /** @type {Waiting} */
    const entry = { frame, arrived: performance.now() };
    this.#waiting.push(entry);
    if (frame.timings) this.#delays.push(entry.arrived - this.#time(frame));
    this.#delays = this.#delays.slice(-PACING_FRAMES);
    const picture = frame.picture ?? createImageBitmap(new Blob([frame.data])).catch(() => null);
    picture.then((bitmap) => (entry.bitmap = bitmap));
  }

  /** @param {Frame} frame */
  #time({ tick, place }) {
    return tick * this.#periodMs + place * this.#frameMs;
  }

  /** Each frame waits as long after its time as the slower ones take, but never a whole period. */
  #paintDue() {
    const delays = [...this.#delays].sort((a, b) => a - b);
    const delay = Math.min(delays[Math.floor(delays.length * 0.9)], delays[0] + this.#periodMs);
    const now = performance.now();
    const notYet = this.#waiting.findIndex(({ frame, bitmap }) =>
      bitmap === undefined || (frame.timings && now < this.#time(frame) + delay));
    const due = this.#waiting.splice(0, notYet < 0 ? Infinity : notYet);
    const newest = due.at(-1);
    if (newest?.bitmap) {
      this.#context.drawImage(newest.bitmap, 0, 0, this.#canvas.width, this.#canvas.height);
      this.#painted(newest.frame, newest.arrived);
    }
    due.forEach((entry) => this.#discard(entry));
  }

  /** @param {Waiting} entry */
  #discard({ frame, bitmap }) {
    if (!frame.picture) bitmap?.close(); // a video's belongs to its connection
    this.#used(frame);
  }
}
