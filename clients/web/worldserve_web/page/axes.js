// A world's continuous axes. The pointer's place over the picture sets the first two, and a
// gamepad's sticks set the first four.

/** @import {Axis} from "./messages.js" */

const DEAD_ZONE = 0.1; // a stick at rest is not quite at 0

export class Axes {
  /** @type {Axis[]} */ axes = [];
  /** @type {number[]} right and up, from -1 to 1; empty if it is not on the picture */ #pointer = [];
  /** @type {{key: string, value: number}[]} a map, as it is sent */ values = [];

  /** @param {HTMLElement} stage */
  constructor(stage) {
    const point = (/** @type {PointerEvent} */ { clientX, clientY }) => {
      const { left, top, width, height } = stage.getBoundingClientRect();
      this.#pointer = [(2 * (clientX - left)) / width - 1, 1 - (2 * (clientY - top)) / height];
    };
    stage.addEventListener("pointerdown", point);
    stage.addEventListener("pointermove", point);
    stage.addEventListener("pointerleave", () => (this.#pointer = []));
    addEventListener("blur", () => (this.#pointer = []));
  }

  /**
   * Returns whether `values` changed. An axis that nothing sets is left out, which means 0.
   * @param {(Gamepad | null)[]} pads
   */
  read(pads) {
    const before = JSON.stringify(this.values);
    this.values = this.axes.flatMap(({ name, low, high }, number) => {
      const sticks = pads.map((pad) => (pad?.axes[number] ?? 0) * (number % 2 ? -1 : 1));
      const place = sticks.find((tilt) => Math.abs(tilt) > DEAD_ZONE) ?? this.#pointer[number];
      if (place === undefined) return [];
      // The middle is 0 where the range has it, so that a pedal is at rest there.
      const middle = low <= 0 && 0 <= high ? 0 : (low + high) / 2;
      return [{ key: name, value: middle + place * (place > 0 ? high - middle : middle - low) }];
    });
    return JSON.stringify(this.values) !== before;
  }
}
