
const AT_ONCE = 4; // Enough to share a batch, and too few to fill the server's queue.
const STYLES = { sentence: "One sentence", detailed: "Detailed" };
const waiting = [];
const busy = new Map(); // Each item that waits or is being captioned, and how to cancel that.
const addresses = new WeakMap();
let running = 0;

const pictureOf = (item) => item.picture || addressOf(item);
const addressOf = (item) => addresses.get(item) ?? addresses.set(item, URL.createObjectURL(item.file)).get(item);
const hasFailed = (item) => !busy.has(item) && Boolean(item.error || !item.caption);
const isStale = (item) => !busy.has(item) && Boolean(item.caption) && item.style !== byId("style").value;

// The photos are too large for localStorage, which holds the edits.
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("mtsm-photos");
  opening.onupgradeneeded = () => opening.result.createObjectStore("items", { keyPath: "photo" });
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = reject;
});

async function withItems(use) {
  try {
    const transaction = (await database).transaction("items", "readwrite");
    const request = use(transaction.objectStore("items"));
    await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
    return request.result;
  } catch {
    byId("unsaved").hidden = false;
  }
}

const keep = (item) => withItems((store) => store.put({ ...item, edit: null }));

function keyRefusal() {
  byId("key").parentElement.hidden = false;
  return { error: byId("key").value ? "The server does not accept this key." : "The server needs its key. Type it above.", needsKey: true };
}

async function ask(file, style, signal) {
  const [key, most] = [byId("key").value.trim(), byId("photos").dataset.maxBytes];
  if (file.size > most) return { error: `The server takes files of up to ${most / 2 ** 20} MiB.` };
  if (/[^ -~]/.test(key)) return keyRefusal(); // No header could hold it.
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  while (!signal.aborted) {
    const reply = await fetch(`row?style=${style}`, { method: "POST", body: file, headers, signal }).catch(() => null);
    // An early refusal can break the upload, which looks like a server that is down.
    const status = (reply ?? (await fetch("v1/models", { headers, signal }).catch(() => null)))?.status;
    if (status === 401) return keyRefusal();
    if (!reply) return { error: status ? "The server is up, but this file could not be sent. It may have moved." : "The server cannot be reached." };
    const found = await reply.json().catch(() => null);
    if (!found) return { error: `The server, or a proxy before it, answered with the status ${status}.` };
    if (status !== 503) return found;
    await new Promise((wake) => setTimeout(wake, 1000 * (reply.headers.get("Retry-After") ?? 5)));
  }
}

function redraw(changed) {
  for (const item of changed.filter(rowOf)) {
    const [old, row] = [rowOf(item), makeRow(items.indexOf(item))];
    const box = old.querySelector("textarea:focus");
    old.replaceWith(row);
    if (!box) continue;
    row.querySelector("textarea").focus({ preventScroll: true });
    row.querySelector("textarea").setSelectionRange(box.selectionStart, box.selectionEnd);
  }
  showStates();
}

async function work() {
  running += 1;
  while (waiting.length) {
    const [item, style, { signal }] = waiting.shift();
    const found = await ask(item.file, style, signal);
    if (signal.aborted) continue;
    Object.assign(item, { error: null, needsKey: false }, found, found.error ? {} : { style });
    await keep(item);
    busy.delete(item);
    redraw([item]);
  }
  running -= 1;
}

function caption(chosen) {
  for (const item of chosen) waiting.push([item, byId("style").value, busy.set(item, new AbortController()).get(item)]);
  redraw(chosen);
  while (waiting.length && running < AT_ONCE) work();
}

function cancel(chosen) {
  for (const item of chosen) {
    busy.get(item)?.abort();
    busy.delete(item);
  }
  redraw(chosen);
}

async function remove(chosen) {
  if (chosen.some(isPending) && !confirm("Some corrections are not saved yet. Remove them?")) return;
  cancel(chosen);
  for (const item of chosen) {
    await withItems((store) => store.delete(item.photo));
    withStorage((storage) => storage.removeItem(storageKey(item)));
    URL.revokeObjectURL(addressOf(item));
  }
  items = items.filter((item) => !chosen.includes(item));
  showPage(page);
}

async function copy(row) {
  const box = row.querySelector("textarea");
  box.select();
  // A page without HTTPS has no clipboard of the newer kind, unless it is on this machine.
  if (navigator.clipboard) await navigator.clipboard.writeText(box.value);
  else document.execCommand("copy");
  row.querySelector(".progress").textContent = "Copied.";
}

function extendRow(row, item) {
  const [progress, again] = [row.querySelector(".progress"), row.querySelector(".again")];
  const isKept = item.caption && isEdited(item) ? "Your text is kept. To take the model's, click it above." : "";
  progress.textContent = busy.has(item) ? "Captioning…" : hasFailed(item) ? item.error || "Cancelled." : isKept;
  progress.classList.toggle("error", hasFailed(item));
  row.classList.toggle("failed", hasFailed(item));
  row.querySelector(".editor").hidden = row.querySelector(".copy").hidden = !item.caption;
  row.querySelector("small").textContent = (STYLES[item.style] ?? "") + (isStale(item) ? ", not the chosen style" : "");
  row.querySelector("small").classList.toggle("cut", isStale(item));
  row.querySelector(".copy").onclick = () => copy(row);
  row.querySelector(".remove").onclick = () => remove([item]);
  again.textContent = busy.has(item) ? "Cancel" : hasFailed(item) ? "Retry" : "Caption again";
  again.onclick = () => (busy.has(item) ? cancel : caption)([item]);
}

function showProgress() {
  const offer = (id, chosen, text, action) =>
    Object.assign(byId(id), { hidden: !chosen.length, textContent: text(chosen.length), onclick: () => action(chosen) });
  offer("cancel", [...busy.keys()], (count) => `Cancel ${count}`, cancel);
  offer("retry", items.filter(hasFailed), (count) => `Retry ${count}`, caption);
  offer("restyle", items.filter(isStale), (count) => `Caption ${count} in this style`, caption);
  offer("clear", items, () => "Remove all", remove);
}

// The table names each photo, and every pasted one is called image.png.
function freeName(name) {
  let free = name;
  for (let number = 2; items.some((item) => item.path === free); number++) free = name.replace(/(\.[^.]*)?$/, ` (${number})$1`);
  return free;
}

function add(files) {
  const isKnown = (file) => items.some((item) => ["name", "size", "lastModified"].every((key) => item.file[key] === file[key]));
  const added = [...files].filter((file) => !isKnown(file)).map((file, index) => {
    const photo = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const item = { file, photo, path: freeName(file.name), order: index / 1e3 - Date.now(), caption: "", words: [], others: [] };
    items.splice(index, 0, item);
    keep(item);
    return item;
  });
  if (added.length) showPage(0);
  caption(added);
}

withItems((store) => store.getAll()).then((found = []) => {
  start(found.sort((first, second) => first.order - second.order));
  byId("style").onchange = () => redraw(items);
  byId("key").onchange = () => caption(items.filter((item) => hasFailed(item) && item.needsKey));
  byId("photos").onchange = (event) => {
    add(event.target.files);
    event.target.value = "";
  };
  document.onpaste = (event) => add(event.clipboardData.files);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    add(event.dataTransfer.files);
  };
});
