// What the page asks of the server. It asks for a frame only after the last has come, so none ever queue.

const PATIENCE_MS = 20000;
const dialog = document.querySelector("dialog");

// A token in the link moves to this tab's own storage, out of the address bar.
const linked = new URLSearchParams(location.search).get("token");
if (linked) {
  sessionStorage.setItem("token", linked.replaceAll(" ", "+"));
  history.replaceState(null, "", location.pathname);
}
dialog.querySelector("form").addEventListener("submit", () => {
  sessionStorage.setItem("token", dialog.querySelector("input").value.trim());
  dialog.querySelector("input").value = "";
});

async function get(path, patienceMs = PATIENCE_MS) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${encodeURI(token)}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(patienceMs) });
  if (response.status === 401) {
    if (token !== sessionStorage.getItem("token")) return get(path, patienceMs); // another was typed meanwhile
    dialog.querySelector("#refused").hidden = !token;
    if (!dialog.open) dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    return get(path, patienceMs);
  }
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

export const getStatus = async () => (await get("status", 5000)).json();
export const getSphere = async (key) => new Uint16Array(await (await get(`sphere/${key}`)).arrayBuffer());

// The newest frame but the one `shown`, or null if none comes soon. packets.py describes its bytes.
export async function getFrame(shown) {
  const response = await get(`frame?shown=${shown}`);
  if (response.status === 204) return null;
  const madeAtMs = performance.now() - 1000 * Number(response.headers.get("Frame-Age"));
  const packet = await response.arrayBuffer();
  const start = 4 + new DataView(packet).getUint32(0, true);
  const frame = JSON.parse(new TextDecoder().decode(packet.slice(4, start)));
  let end = start;
  const parts = frame.lengths.map((length) => packet.slice(end, (end += length)));
  const pictures = {};
  for (const pane of frame.panes) {
    pane.picture = await (pictures[pane.jpeg] ??= createImageBitmap(new Blob([parts[pane.jpeg]], { type: "image/jpeg" })));
    Object.assign(pane, unpacked(new Uint32Array(parts[pane.runs]), pane.size));
  }
  return { ...frame, madeAtMs };
}

function unpacked(runs, [width, height]) {
  const labels = new Uint8Array(width * height), counts = new Uint32Array(256);
  let start = 0;
  for (const run of runs) {
    const id = run & 255, end = run >>> 8;
    labels.fill(id, start, end);
    counts[id] += end - start;
    start = end;
  }
  return { labels, counts };
}
