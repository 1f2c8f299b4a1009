// Keyboard, touch, gamepad and mouse, built from the world's description.

/** @import {Input, Key, World} from "./messages.js" */
import { Axes } from "./axes.js";
import { keyLabel } from "./words.js";

const STICK_THRESHOLD = 0.5;
const TAP_PIXELS = 12; // a finger that moves further is swiping
// In the standard gamepad layout: the d-pad's button, and the left stick's axis and sign.
/** @type {Record<string, [number, number, number]>} */
const DIRECTIONS = {
  ArrowUp: [12, 1, -1], ArrowDown: [13, 1, 1], ArrowLeft: [14, 0, -1], ArrowRight: [15, 0, 1],
  KeyW: [12, 1, -1], KeyS: [13, 1, 1], KeyA: [14, 0, -1], KeyD: [15, 0, 1],
};

export class Controls {
  /** @type {Key[]} */ #keys = [];
  /** @type {Map<string, Key>} what is down, by the finger, key or button that holds it */
  #down = new Map();
  /** @type {boolean[]} */ #padWasDown = [];
  /** @type {Map<number, [number, number]>} where each finger on the stage is */
  #fingers = new Map();
  /** @type {{down: PointerEvent, key?: Key} | undefined} a touch that may be a tap or a swipe */
  #undecided;
  #mouse = [0, 0];
  #takesMouse = false;
  #axes;
  #buttons;
  #send;
  #wake;
  #isPlaying;

  /**
   * @param {HTMLElement} stage Pressing it is the first key.
   * @param {HTMLElement} buttons Gets a button for each key, when there are several.
   * @param {(input: Input, isPress: boolean) => number} send Returns the input's id.
   * @param {() => boolean} wake Called before each press; false drops the press.
   * @param {() => boolean} isPlaying
   */
  constructor(stage, buttons, send, wake, isPlaying) {
    this.#axes = new Axes(stage);
    this.#buttons = buttons;
    this.#send = send;
    this.#wake = wake;
    this.#isPlaying = isPlaying;
    addEventListener("keydown", (event) => this.#keyDown(event));
    addEventListener("keyup", (event) => this.#release(event.code));
    addEventListener("blur", () => this.releaseAll());
    addEventListener("pointerup", (event) => this.#pointerUp(event));
    addEventListener("pointercancel", (event) => this.#pointerUp(event));
    stage.addEventListener("pointerdown", (event) => {
      if (event.button || isTyping(event.target)) return;
      // A refused lock, as just after Esc, or a browser that has none, leaves dragging.
      if (this.#takesMouse && event.pointerType === "mouse") stage.requestPointerLock?.()?.catch(() => {});
      this.#fingers.set(event.pointerId, [event.clientX, event.clientY]);
      this.#pointerDown(event, this.#keys.length === 1 ? this.#keys[0] : undefined);
    });
    stage.addEventListener("pointermove", (event) => {
      const was = this.#fingers.get(event.pointerId); // not every browser gives a touch's movement
      if (was) this.#fingers.set(event.pointerId, [event.clientX, event.clientY]);
      const [right, down] =
        document.pointerLockElement === stage ? [event.movementX, event.movementY]
        : was ? [event.clientX - was[0], event.clientY - was[1]]
        : [0, 0];
      if (this.#takesMouse && isPlaying()) this.#mouse = [this.#mouse[0] + right, this.#mouse[1] + down];
    });
    const everyPaint = () => {
      const pads = document.hasFocus() ? [...(navigator.getGamepads?.() ?? [])] : [];
      this.#readGamepads(pads);
      // Once a paint: a gaming mouse's 1,000 events a second would break the rate limit.
      const [mouse_x, mouse_y] = this.#mouse.splice(0, 2, 0, 0);
      const axesMoved = isPlaying() && this.#axes.read(pads);
      if (mouse_x || mouse_y || axesMoved) this.sendHeld({ mouse_x, mouse_y });
      requestAnimationFrame(everyPaint);
    };
    everyPaint();
  }

  /** @param {World} world */
  configure(world) {
    this.#keys = world.keys;
    this.#axes.axes = world.axes;
    this.#takesMouse = world.takes_mouse;
    const buttons = world.keys.length > 1 ? world.keys : [];
    this.#buttons.replaceChildren(...buttons.map((key) => {
      const button = document.createElement("button");
      button.textContent = keyLabel(key);
      button.onpointerdown = (event) => this.#pointerDown(event, key);
      return button;
    }));
  }

  /** @param {Input} extra */
  sendHeld(extra = {}) {
    return this.#send({ keys: this.#held(), axes: this.#axes.values, ...extra }, false);
  }

  releaseAll() {
    for (const source of [...this.#down.keys()]) this.#release(source);
  }

  #held() {
    return [...this.#down.values()].filter((key) => !key.momentary).map((key) => key.name);
  }

  /**
   * Outside play, a finger may be there to scroll the page, so it counts only once it has lifted.
   * @param {PointerEvent} event
   * @param {Key} [key]
   */
  #pointerDown(event, key) {
    if (event.pointerType === "touch" && !this.#isPlaying()) this.#undecided = { down: event, key };
    else this.#press(`pointer${event.pointerId}`, key);
  }

  /** @param {PointerEvent} event */
  #pointerUp({ type, pointerId, screenX, screenY }) {
    const { down, key } = this.#undecided ?? {};
    if (down?.pointerId === pointerId) {
      this.#undecided = undefined;
      const isTap = type === "pointerup" && Math.hypot(screenX - down.screenX, screenY - down.screenY) < TAP_PIXELS;
      if (isTap) this.#press(`pointer${pointerId}`, key);
    }
    this.#fingers.delete(pointerId);
    this.#release(`pointer${pointerId}`);
  }

  /** @param {KeyboardEvent} event */
  #keyDown(event) {
    if (isTyping(event.target) || event.ctrlKey || event.metaKey || event.altKey) return;
    const key = this.#keys.find(({ bindings }) => bindings.includes(event.code));
    if (!key && event.code !== "Space") return;
    if (event.code === "Space" && event.target instanceof HTMLButtonElement && !this.#isPlaying()) return;
    event.preventDefault();
    if (!event.repeat) this.#press(event.code, key);
  }

  /**
   * @param {string} source
   * @param {Key} [key] Without one, it only wakes the game.
   */
  #press(source, key) {
    if (this.#down.has(source) || !this.#wake() || !key) return;
    this.#down.set(source, key);
    this.#send({ keys: [...this.#held(), key.name], axes: this.#axes.values }, true);
    if (key.momentary) this.sendHeld();
  }

  /** @param {string} source */
  #release(source) {
    const key = this.#down.get(source);
    if (this.#down.delete(source) && !key?.momentary) this.sendHeld();
  }

  /**
   * Key i is button i, and also any direction that its keyboard bindings name.
   * @param {(Gamepad | null)[]} pads
   */
  #readGamepads(pads) {
    this.#keys.forEach((key, number) => {
      const directions = key.bindings.map((code) => DIRECTIONS[code]).filter(Boolean);
      const isDown = pads.some((pad) => pad && (pad.buttons[number]?.pressed || directions.some(
        ([button, axis, sign]) => pad.buttons[button]?.pressed || pad.axes[axis] * sign > STICK_THRESHOLD,
      )));
      if (isDown && !this.#padWasDown[number]) this.#press(`pad${number}`, key);
      if (!isDown) this.#release(`pad${number}`);
      this.#padWasDown[number] = isDown;
    });
  }
}

/** @param {EventTarget | null} target */
export function isTyping(target) {
  return target instanceof Element && target.closest("form, select") !== null;
}
