// Where the 360° view looks, and the mouse, fingers and keys that turn it. Angles are in radians.

export const RADIAN = 180 / Math.PI;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
// Steps to the right and up, and a zoom.
const KEYS = {
  ArrowLeft: [-1, 0, 1], ArrowRight: [1, 0, 1], ArrowUp: [0, 1, 1], ArrowDown: [0, -1, 1],
  "+": [0, 0, 0.9], "=": [0, 0, 0.9], "-": [0, 0, 1 / 0.9],
};

export class Gaze {
  yaw = 0;
  pitch = 0;
  spread = 1.2; // the tangent of half the angle across a pane's longer side
  active = true;

  constructor(onMove) {
    this.onMove = onMove;
  }

  // The tangents from the middle of a pane to its right and bottom edges.
  reach({ width, height }) {
    return [width, height].map((side) => (this.spread * side) / Math.max(width, height));
  }

  get levelFromView() {
    const [cy, sy, cp, sp] = [Math.cos(this.yaw), Math.sin(this.yaw), Math.cos(this.pitch), Math.sin(this.pitch)];
    return [cy, 0, -sy, sy * sp, cp, cy * sp, sy * cp, -sp, cy * cp]; // by columns: right, down, forward
  }

  turnTo(yaw, pitch, zoom = 1) {
    if (!this.active) return;
    this.yaw = yaw;
    this.pitch = clamp(pitch, -Math.PI / 2, Math.PI / 2);
    this.spread = clamp(this.spread * zoom, 0.25, 2.5);
    this.onMove();
  }

  followDrags(pane) {
    const fingers = new Map();
    const gap = ([one, other] = fingers.values()) => (other ? Math.hypot(one.x - other.x, one.y - other.y) : 0) || 1;
    pane.addEventListener("pointerdown", (event) => {
      if (event.button) return; // a context menu would swallow its release
      pane.setPointerCapture(event.pointerId);
      fingers.set(event.pointerId, event);
    });
    pane.addEventListener("lostpointercapture", (event) => fingers.delete(event.pointerId));
    pane.addEventListener("pointermove", (event) => {
      const before = fingers.get(event.pointerId), gapBefore = gap();
      if (!before) return;
      fingers.set(event.pointerId, event);
      // The scene stays under the pointer.
      const box = pane.getBoundingClientRect(), reach = this.reach(box);
      const [from, to] = [before, event].map((each) => within(box, each).map((at, axis) => Math.atan(at * reach[axis]) / fingers.size));
      this.turnTo(this.yaw + from[0] - to[0], this.pitch + to[1] - from[1], gapBefore / gap());
    });
    pane.addEventListener("wheel", (event) => {
      if (this.active) event.preventDefault();
      this.turnTo(this.yaw, this.pitch, Math.exp(event.deltaY / 800));
    }, { passive: false });
    pane.addEventListener("keydown", (event) => {
      if (!this.active || !KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      const [right, up, zoom] = KEYS[event.key];
      this.turnTo(this.yaw + (right * 10) / RADIAN, this.pitch + (up * 10) / RADIAN, zoom);
    });
  }
}

// A point of the window, from -1 to 1 across and down a box.
export function within(box, { x, y }) {
  return [((x - box.left) / box.width) * 2 - 1, ((y - box.top) / box.height) * 2 - 1];
}
