// Decodes video frames with WebCodecs, which browsers offer only over HTTPS and on localhost.

/** @import {Frame, Opened} from "./messages.js" */
/** @import {Schema} from "./wire.js" */

/** @type {Record<string, string>} Profile, level, bits, chroma, and then sRGB by BT.601's limited range. */
const CODECS = { VIDEO_VP9_420: "vp09.00.41.08.01.01.13.06.00", VIDEO_VP9_444: "vp09.01.41.08.03.01.13.06.00" };
/** @type {VideoColorSpaceInit} */
const COLOUR = { primaries: "bt709", transfer: "iec61966-2-1", matrix: "smpte170m", fullRange: false };
// A decoder that waits for later frames before it gives one is of no use. A busy machine's may only be slow to start.
const HELD_MS = 5000, MOST_HOLDS = 3;

let hasFailed = false, holds = 0;

/** @param {string} name */
const settings = (name) => ({ codec: CODECS[name], colorSpace: COLOUR, optimizeForLatency: true });

/**
 * For `Open.videos`. There are none once a decoder has failed.
 * @param {Schema} schema
 */
export async function decodableVideos(schema) {
  if (hasFailed || !globalThis.VideoDecoder) return [];
  const names = Object.keys(CODECS);
  const answers = await Promise.all(names.map((name) => VideoDecoder.isConfigSupported(settings(name)).catch(() => {})));
  return names.filter((_, at) => answers[at]?.supported).map((name) => schema.enums[name]);
}

/** The frames from one `opened` on. Each gets a `picture`, which is null if the chain breaks first. */
export class VideoChain {
  /** @type {{resolve: (picture: Promise<ImageBitmap | null> | null) => void, timer: number}[]} */ #pending = [];
  #decoder;
  #broken;
  #count = 0;

  /**
   * @param {Schema} schema
   * @param {Opened} opened
   * @param {() => void} broken Only a new key frame can mend it.
   */
  constructor(schema, { video, world }, broken) {
    this.#broken = broken;
    this.#decoder = new VideoDecoder({
      output: (picture) => this.#give(picture),
      // A browser takes back a hidden tab's idle decoder, which matters only if another frame comes.
      error: ({ name }) => (name === "QuotaExceededError" && !this.#pending.length) || this.#fail(),
    });
    const name = Object.keys(CODECS).find((each) => schema.enums[each] === video) ?? "";
    this.#decoder.configure({ ...settings(name), codedWidth: world.width, codedHeight: world.height });
  }

  /** @param {Frame} frame Returns whether the chain is whole. */
  add(frame) {
    if (this.#decoder.state === "closed") return this.#broken(), false;
    frame.picture = new Promise((resolve) => this.#pending.push({ resolve, timer: setTimeout(() => this.#fail(++holds >= MOST_HOLDS), HELD_MS) }));
    try {
      this.#decoder.decode(new EncodedVideoChunk({ type: this.#count ? "delta" : "key", timestamp: this.#count++, data: frame.data }));
    } catch {
      return this.#fail(), false;
    }
    return true;
  }

  /** Frames that have been added are still decoded. */
  async end() {
    this.#broken = () => {};
    await this.#decoder.flush().catch(() => {});
    this.#close();
  }

  /** @param {VideoFrame} picture It is copied, as a decoder has only a few to lend. */
  #give(picture) {
    const oldest = this.#pending.shift();
    clearTimeout(oldest?.timer);
    oldest?.resolve(createImageBitmap(picture).catch(() => (this.#fail(), null)).finally(() => picture.close()));
  }

  #fail(isForGood = true) {
    hasFailed ||= isForGood;
    this.#close();
    this.#broken();
  }

  #close() {
    if (this.#decoder.state !== "closed") this.#decoder.close();
    for (const { resolve, timer } of this.#pending.splice(0)) clearTimeout(timer), resolve(null);
  }
}
