// A connection's place in a full server's line.

export class Place {
  number = 0; // 1 is next, and 0 is not in the line
  gaveWay = false; // so it does not return to the front
  isReserving = false; // paused, but it wants a seat
  /** @type {import("./socket.js").PlaySocket | undefined} looks for room on another replica */ scout;

  leave() {
    this.number = 0;
    this.recallScout();
  }

  recallScout() {
    this.scout?.close();
    this.scout = undefined;
  }
}
