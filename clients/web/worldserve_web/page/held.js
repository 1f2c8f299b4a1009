// A client's newest frames, which backups leave out, as the files that a save needs.

/** @import {Frame} from "./messages.js" */

const JPEG_QUALITY = 0.95;

export const fromBase64 = (/** @type {string} */ text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0));

/** A JPEG, PNG or WebP frame is a file already. A video frame becomes one only when a save needs it. */
export class HeldFrame {
  /** @type {Uint8Array | undefined} */ #file;
  /** @type {ImageBitmap | undefined} */ #picture;
  #holders = 1;

  /** @param {Frame} frame */
  constructor({ data, picture }) {
    if (!picture) this.#file = data;
    // A copy, as the frame's own is closed once it has been painted.
    picture?.then((bitmap) => (this.#picture = bitmap && this.#holders ? structuredClone(bitmap) : undefined));
  }

  /** Not until it has been decoded, and never if that fails. */
  get isReady() {
    return Boolean(this.#file ?? this.#picture);
  }

  /** It does not wait, so that a page that is leaving can use it. */
  get file() {
    return (this.#file ??= toJpeg(/** @type {ImageBitmap} */ (this.#picture)));
  }

  retain() {
    this.#holders++;
    return this;
  }

  release() {
    if (!--this.#holders) this.#picture?.close();
  }
}

/** @param {ImageBitmap} picture */
function toJpeg(picture) {
  const canvas = Object.assign(document.createElement("canvas"), { width: picture.width, height: picture.height });
  canvas.getContext("2d", { willReadFrequently: true })?.drawImage(picture, 0, 0);
  return fromBase64(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
}
