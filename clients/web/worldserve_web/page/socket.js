// One WebSocket to a gateway: messages in and out, when frames arrived, and a watch for silence.

/** @import {Schema} from "./wire.js" */
import { VideoChain } from "./video.js";
import { decode, encode } from "./wire.js";

const PROBE_MS = 20;
const FRAMES_A_RECEIPT = 3; // even within a long step, or a thin line would be found out seconds later
const microseconds = () => Math.round(performance.now() * 1000);

export class PlaySocket {
  wasAccepted = false;
  #socket;
  #schema;
  #lost;
  /** @type {ReturnType<typeof setTimeout> | undefined} */ #timer;
  /** @type {VideoChain | undefined} */ #video;
  /** @type {number[]} since the last receipt */ #arrivals = [];
  #frames = 0;
  #busy = 0; // microseconds, since the last receipt

  /**
   * @param {string | URL} base
   * @param {string} token
   * @param {Schema} schema
   * @param {{accepted: () => void, received: (response: any) => void, lost: () => void}} listener
   */
  constructor(base, token, schema, { accepted, received, lost }) {
    const url = new URL("ws", base);
    url.protocol = url.protocol.replace("http", "ws");
    const encoded = btoa(String.fromCharCode(...new TextEncoder().encode(token)));
    const bearer = `bearer.${encoded.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
    const socket = (this.#socket = new WebSocket(url, ["worldserve.v1", ...(token ? [bearer] : [])]));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => ((this.wasAccepted = true), accepted());
    socket.onmessage = (event) => {
      const response = decode(schema, "PlayResponse", new Uint8Array(event.data));
      if (this.#note(response)) received(response);
    };
    socket.onclose = socket.onerror = this.#lost = lost; // Node.js has only an error for a refused connection
    this.#schema = schema;
  }

  /** @param {object} request */
  send(request) {
    this.#socket.send(encode(this.#schema, "PlayRequest", request));
  }

  get isReceiptDue() {
    return this.#arrivals.length >= FRAMES_A_RECEIPT;
  }

  /** From these times, the server fits the session to the network. */
  takeReceipt() {
    const receipt = { frames: this.#frames, arrivals: this.#arrivals.splice(0), sent: microseconds(), busy: this.#busy };
    this.#busy = 0;
    return receipt;
  }

  /** @param {number} ms The socket is lost unless this is called again by then; 0 is never. */
  expectAnswer(ms) {
    clearTimeout(this.#timer);
    const unsent = this.#socket.bufferedAmount;
    const isUploading = () => this.#socket.bufferedAmount < unsent;
    if (ms) this.#timer = setTimeout(() => (isUploading() ? this.expectAnswer(ms) : this.#lost()), ms);
  }

  close() {
    clearTimeout(this.#timer);
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = this.#socket.onerror = null;
    this.#socket.close();
    this.#video?.end();
  }

  /** @param {any} response Returns false if its frame cannot be decoded, and then the socket is lost. */
  #note({ opened, frame }) {
    if (frame) {
      const now = microseconds();
      this.#frames++;
      this.#arrivals.push(now);
      // Whatever holds up this timer holds up the next frames too.
      setTimeout(() => (this.#busy = Math.max(this.#busy, microseconds() - now - PROBE_MS * 1000)), PROBE_MS);
    }
    if (opened?.video) {
      this.#video?.end();
      this.#video = new VideoChain(this.#schema, opened, this.#lost);
    }
    return !(this.#video && (opened || frame)) || this.#video.add(frame ?? opened.frame);
  }
}
