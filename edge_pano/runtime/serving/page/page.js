// The page: follows the server's frames and status, and paints when anything changes. Names only ever become text.

import { Gaze, RADIAN, clamp, within } from "./gaze.js";
import { Legend, css } from "./legend.js";
import { FLAT, PERSPECTIVE, Painter, STRIP } from "./painter.js";
import { getFrame, getSphere, getStatus } from "./server.js";

const STATUS_EVERY_MS = 500, STALE_MS = 2000;
const $ = (selector, root = document) => root.querySelector(selector);
const copyOf = (template) => $(template).content.firstChild.cloneNode(true);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const write = (element, text) => element.textContent === text || (element.textContent = text);

const stage = $("#stage"), strip = $("#strip"), paneElements = $("#panes").children;
const gaze = new Gaze(() => (stage.classList.add("moved"), repaint()));
const legend = new Legend(repaint);
const sphereKeys = [];
let painter, frame, status, pointer, failure;
let connected = true, wantsToLook = true, paintIsDue = false;

async function show(next) {
  const spheres = await Promise.all(next.panes.map(({ sphere }, index) => {
    if (!sphere) return new Uint16Array(2);
    return sphere.key === sphereKeys[index] ? null : getSphere(sphere.key);
  }));
  while (paneElements.length < next.panes.length) addPane();
  while (paneElements.length > next.panes.length) $("#panes").lastChild.remove();
  next.panes.forEach((pane, index) => {
    if (spheres[index]) painter.upload(index, "sphere", spheres[index], pane.sphere?.size ?? [1, 1]);
    sphereKeys[index] = pane.sphere?.key;
    painter.upload(index, "picture", pane.picture, pane.size);
    painter.upload(index, "labels", pane.labels, pane.size);
    write($("b", paneElements[index]), next.panes.length === 1 ? "" : ["Before", "After"][index]);
    write($("span", paneElements[index]), pane.bundle);
  });
  next.panes.forEach((pane) => pane.picture.close());
  const facing = next.panes.at(-1).sphere?.facing_deg;
  if (!frame && facing) Object.assign(gaze, { yaw: facing[0] / RADIAN, pitch: facing[1] / RADIAN / 2 });
  frame = next;
  legend.show(frame.panes);
  write($("#frame-name"), frame.name);
  showState();
  repaint();
}

function addPane() {
  const element = $("#panes").appendChild(copyOf("#pane"));
  gaze.followDrags(element);
  for (const kind of ["pointermove", "pointerdown"])
    element.addEventListener(kind, ({ x, y, pointerType }) => {
      pointer = { element, at: within(element.getBoundingClientRect(), { x, y }), isFinger: pointerType === "touch" };
      repaint();
    });
  element.addEventListener("pointerleave", () => {
    if (!pointer?.isFinger) pointer = null; // a tap's answer stays
    repaint();
  });
}

function repaint() {
  if (paintIsDue) return;
  paintIsDue = true;
  requestAnimationFrame(() => {
    paintIsDue = false;
    write($("#opacity-text"), `${$("#opacity").value}%`);
    if (frame) paint();
  });
}

function paint() {
  const canLook = frame.panes.every((pane) => pane.sphere), looking = (gaze.active = canLook && wantsToLook);
  $("#look").disabled = !canLook;
  $("#look").setAttribute("aria-pressed", looking);
  $("#flat").setAttribute("aria-pressed", !looking);
  stage.classList.toggle("looking", looking);
  strip.hidden = !looking;

  const shared = {
    opacity: $("#opacity").value / 100,
    levelFromView: gaze.levelFromView,
    window: gaze.reach(paneElements[0].getBoundingClientRect()),
    stripLatitude: 0,
  };
  const views = frame.panes.map((each, pane) => {
    painter.upload(pane, "palette", legend.palette(each), [256, 1]);
    const element = paneElements[pane], box = element.getBoundingClientRect();
    if (looking) return { ...shared, pane, element, projection: PERSPECTIVE, reach: shared.window };
    const spare = [box.width / each.size[0], box.height / each.size[1]];
    return { ...shared, pane, element, projection: FLAT, reach: spare.map((ratio) => ratio / Math.min(...spare) / 2) };
  });
  if (looking) views.push({ ...shared, pane: views.length - 1, element: strip, projection: STRIP, ...stripShape() });
  const view = views.find(({ element }) => element === pointer?.element);
  showPointed(view, painter.paint(views, view && { view, at: pointer.at }));
}

// The strip leans towards where the camera points, so that one which looks down is not lost below it.
function stripShape() {
  const { width, height } = strip.getBoundingClientRect(), half = (Math.PI * height) / width;
  const facing = frame.panes.at(-1).sphere.facing_deg[1] / RADIAN;
  return { reach: [Math.PI, half], stripLatitude: clamp(facing / 2, -0.8 * half, 0.8 * half) };
}

function showPointed(view, found) {
  const label = $("#pointed");
  label.hidden = !found;
  if (!found) return;
  const name = frame.panes[view.pane].names[found.id];
  const angle = (degrees, sides) => `${Math.abs(degrees)}° ${sides[+(degrees >= 0)]}`;
  const bearing = `${angle(found.longitude, ["left", "right"])}, ${angle(found.latitude, ["down", "up"])}`;
  label.style.setProperty("--colour", name === undefined ? "none" : css(legend.colourOf(name)));
  write($("b", label), name ?? "no label");
  write($("span", label), view.projection === FLAT ? "" : bearing);
  const { offsetLeft, offsetTop, offsetWidth, offsetHeight } = view.element;
  const x = offsetLeft + (offsetWidth * (pointer.at[0] + 1)) / 2, y = offsetTop + (offsetHeight * (pointer.at[1] + 1)) / 2;
  label.style.left = `${clamp(x - label.offsetWidth / 2, 0, stage.offsetWidth - label.offsetWidth)}px`;
  label.style.top = `${clamp(y - (pointer.isFinger ? 64 : 46), 0, stage.offsetHeight - label.offsetHeight)}px`;
}

function showStatus() {
  const milliseconds = (seconds) => (seconds ? (1000 * seconds).toFixed(0) : "–");
  write($("#fps"), connected ? status.fps.toFixed(1) : "–");
  write($("#latency"), milliseconds(connected && status.latency_p50_s));
  write($("#latency-p95"), milliseconds(connected && status.latency_p95_s));
  write($("#drops"), status.dropped.toLocaleString("en", { notation: status.dropped < 1e5 ? "standard" : "compact" }));
  $("#cameras").replaceChildren(...status.cameras.map((camera) => {
    const row = copyOf("#camera");
    row.classList.toggle("failing", !connected || camera.state !== "ok");
    write($("b", row), camera.name);
    const reconnects = camera.reconnects ? `, reconnected ${camera.reconnects}×` : "";
    write($("span", row), connected ? camera.state + reconnects : "unknown");
    return row;
  }));
}

// Labels go on coming after an output or a swap has failed, so /healthz passes; whoever watches should still know.
function problemsOf({ problems, outputs, swap_error }) {
  const failed = outputs.filter(({ error }) => error).map(({ name, error }) => `${name} fails: ${error}`);
  return [...problems, ...failed, ...(swap_error ? [`the promoted bundle cannot serve: ${swap_error}`] : [])];
}

// The picture's age is counted here, so that it shows as stale whatever has stopped: camera, engine or network.
function judge() {
  const problems = status ? problemsOf(status).join("\n") : "";
  const ageMs = frame && performance.now() - frame.madeAtMs;
  const age = ageMs > STALE_MS ? `The picture is ${(ageMs / 1000).toFixed(0)} s old.\n` : "";
  if (failure) return ["stale", "Cannot draw", failure];
  if (!connected) return ["stale", "Disconnected", `${age}Trying again.`];
  if (!frame) return ["waiting", "Waiting", problems];
  const frozen = status?.cameras.length && status.cameras.every((camera) => camera.state !== "ok");
  if (frozen || ageMs > STALE_MS + 2000 * (status?.latency_p95_s ?? 0)) return ["stale", "Stale", age + problems];
  return problems ? ["degraded", "Degraded", problems] : ["live", "Live", ""];
}

function showState() {
  const [state, title, detail] = judge();
  document.body.dataset.state = state;
  write($("#state"), title);
  write($("#notice b"), title);
  write($("#notice span"), detail);
}

async function followFrame() {
  try {
    const next = await getFrame(frame?.number ?? 0);
    if (next) await show(next);
    await (next ? new Promise(requestAnimationFrame) : sleep(20));
  } catch (error) {
    console.warn(error); // the picture ages, and the status tells why
    await sleep(STATUS_EVERY_MS);
  }
}

// A hidden tab asks for nothing, and so costs the vehicle nothing.
async function forever(step) {
  for (;;) {
    while (document.hidden) await sleep(200);
    await step();
  }
}

for (const kind of ["pointerdown", "pointermove"])
  strip.addEventListener(kind, (event) => {
    if (!event.buttons) return;
    const [across, down] = within(strip.getBoundingClientRect(), event), { reach, stripLatitude } = stripShape();
    gaze.turnTo(across * reach[0], stripLatitude - down * reach[1]);
  });
$("#look").onclick = () => ((wantsToLook = true), repaint());
$("#flat").onclick = () => ((wantsToLook = false), repaint());
$("#opacity").oninput = repaint;
$("canvas").addEventListener("webglcontextlost", (event) => {
  event.preventDefault(); // which asks for it back
  failure = "The browser has lost its graphics. Reload the page.";
});
$("canvas").addEventListener("webglcontextrestored", () => location.reload());
new ResizeObserver(repaint).observe(stage);
setInterval(showState, 250);

forever(async () => {
  const answer = await getStatus().catch(() => null);
  connected = answer !== null;
  if ((status = answer ?? status)) showStatus();
  await sleep(STATUS_EVERY_MS);
});
try {
  painter = new Painter($("canvas"));
  forever(followFrame);
} catch (error) {
  failure = error.message;
}
