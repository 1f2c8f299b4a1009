// Records the canvas while the game is being played, and leaves out the time in between.

const EMPTY_BYTES = 256; // a container with no frame in it is smaller

export class Recorder {
  static isAvailable = "MediaRecorder" in globalThis;
  /** @type {MediaRecorder | undefined} */ #recorder;
  #canvas;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
  }

  get isOn() {
    return this.#recorder !== undefined;
  }

  start() {
    this.#recorder = new MediaRecorder(this.#canvas.captureStream(), { videoBitsPerSecond: 4e6 });
  }

  /** @param {boolean} isPlaying */
  follow(isPlaying) {
    const recorder = this.#recorder;
    if (isPlaying && recorder?.state === "inactive") recorder.start();
    if (isPlaying && recorder?.state === "paused") recorder.resume();
    if (!isPlaying && recorder?.state === "recording") recorder.pause();
  }

  /** @returns {Promise<Blob | undefined>} The clip, if anything was played. */
  async stop() {
    const recorder = this.#recorder;
    this.#recorder = undefined;
    if (!recorder) return undefined;
    /** @type {Blob | undefined} */
    const clip = recorder.state === "inactive" ? undefined : await new Promise((resolve) => {
      recorder.ondataavailable = (event) => resolve(event.data);
      recorder.stop();
    });
    recorder.stream.getTracks().forEach((track) => track.stop());
    return clip && clip.size > EMPTY_BYTES ? clip : undefined;
  }
}
