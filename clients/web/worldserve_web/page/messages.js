// The types of what a connection sends, receives and tells its listener.

/**
 * Messages keep the field names of world.proto.
 * @typedef {{name: string, bindings: string[], momentary: boolean}} Key
 * @typedef {{name: string, low: number, high: number}} Axis
 * @typedef {{name: string, title: string, width: number, height: number, aspect: number,
 *   fps: number, frames_per_step: number, keys: Key[], axes: Axis[], takes_mouse: boolean,
 *   takes_prompt: boolean, start_images: number, views: string[]}} World
 * @typedef {{input_wait: number, queue: number, model: number, encode: number, total: number}} Timings
 * @typedef {{index: number, data: Uint8Array<ArrayBuffer>, ended: boolean, input_id: number,
 *   tick: number, place: number, remaining: number, prompt_id: number, timings?: Timings,
 *   reward?: number, info: Record<string, number>, prompt?: string, throttled: number,
 *   picture?: Promise<ImageBitmap | null>}} Frame A video frame's `picture` lasts until `frameUsed`.
 * @typedef {{prompt?: string, view?: string, from_images?: boolean}} Scene
 * @typedef {{world: World, frame: Frame, seed: number | bigint, world_token: string,
 *   backups: boolean, held_frames: number, video: number, scene?: Scene}} Opened
 * @typedef {{code: string, message: string, retry_ms?: number, input_id?: number,
 *   request_id?: number, attempts?: number}} Problem
 * @typedef {{seed?: number | bigint, prompt?: string, save?: Uint8Array, images?: Uint8Array[],
 *   view?: string}} Start
 * @typedef {{keys?: string[], mouse_x?: number, mouse_y?: number, prompt?: string,
 *   axes?: {key: string, value: number}[]}} Input
 * @typedef {{place: number, gave_way: number, look_elsewhere: boolean}} Waiting
 *
 * @typedef {object} Listener
 * @property {(opened: Opened, how: "new" | "resumed" | "restarted") => void} opened
 * @property {(frame: Frame) => void} frame Call `frameUsed` once for each.
 * @property {(problem: Problem) => void} rejected A request was refused; the session goes on.
 * @property {(problem: Problem) => void} retrying The server is full, loading or out of reach.
 * @property {(place: number, gaveWay?: "idle" | "turn") => void} [waiting] The place in a full server's
 *   line, until `opened` or place 0. A game that is not paused goes on by itself; see `reserve`.
 * @property {(problem: Problem) => void} failed Nothing more happens until `connect` is called. That
 *   begins a new world, unless the session was only idle or set aside, or its token was refused.
 */

export {};
