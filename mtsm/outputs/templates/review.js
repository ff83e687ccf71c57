"use strict";
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
const items = JSON.parse(byId("items").textContent);
const pages = Math.max(Math.ceil(items.length / PAGE_SIZE), 1);
const isMac = /Mac|iP/.test(navigator.platform);
let page = 0;
let current = 0; // The row that the shortcuts act on.

// An edit is kept under its photo's hash, so it outlasts a page that is written again or moved,
// and never passes to another photo at the same path.
const storageKey = (item) => `mtsm-review:${item.photo}:${item.path.split("/").pop()}`;
const placeKey = `mtsm-review-place:${location.pathname}`;
const plain = (text) => text.trim().replace(/ +/g, " ").replace(/ ?\n ?/g, "\n");
const textOf = (item) => item.edit?.text ?? item.caption;
const isEdited = (item) => plain(textOf(item)) !== plain(item.caption);
const isDone = (item) => Boolean(plain(textOf(item)) && (item.edit?.isRight || isEdited(item)));
const toSave = (item) => (isDone(item) ? (isEdited(item) ? textOf(item).trim() : item.caption) : undefined);
const isPending = (item) => toSave(item) !== item.edit?.saved;

// The page holds no path of the machine that wrote it. The photos are found from where it is now.
const addressOf = (item) => new URL(`./${item.path.split("/").map(encodeURIComponent).join("/")}`, location.href);

function pathOf(item) {
  if (location.protocol !== "file:" || item.path.startsWith("~/")) return item.path;
  return decodeURIComponent(addressOf(item).pathname).replace(/^\/(?=[A-Za-z]:)/, "");
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function restoreEdits() {
  withStorage((storage) => {
    for (const item of items) {
      const earlierKey = `mtsm-review:${pathOf(item)}`; // Where earlier releases kept it.
      const earlier = storage.getItem(earlierKey);
      if (earlier && !storage.getItem(storageKey(item))) storage.setItem(storageKey(item), earlier);
      if (earlier) storage.removeItem(earlierKey);
      item.edit = JSON.parse(storage.getItem(storageKey(item)));
    }
  });
}

function record(item, changes) {
  item.edit = { text: item.caption, ...item.edit, ...changes };
  if (!item.edit.isRight && !isEdited(item) && item.edit.saved === undefined) item.edit = null;
  withStorage((storage) => {
    if (item.edit) storage.setItem(storageKey(item), JSON.stringify(item.edit));
    else storage.removeItem(storageKey(item));
  });
}

function stateOf(item) {
  if (!isDone(item)) return isPending(item) ? "Will leave the table when you save." : "Not in the table. Ticking adds the text above.";
  const what = isEdited(item) ? "your text" : "the model's text";
  return isPending(item) ? `Not saved yet. The table will have ${what}.` : `Saved with ${what}.`;
}

function showStates() {
  const done = items.filter(isDone).length;
  const doubtful = items.filter((item) => item.review && !isDone(item)).length;
  const pending = items.filter(isPending).length;
  byId("count").textContent = `${done} of ${items.length} done, ${doubtful} doubtful left`;
  byId("pending").textContent = pending ? `${pending} not saved` : "";
  byId("save").disabled = !done && !pending;
  for (const row of byId("rows").children) {
    const item = items[row.dataset.index];
    row.classList.toggle("done", isDone(item));
    row.querySelector(".state").textContent = stateOf(item);
    row.querySelector(".state").classList.toggle("pending", isPending(item));
    row.querySelector(".reset").disabled = !item.edit?.isRight && !isEdited(item);
  }
}

// Unlike setting `value`, this can be undone.
function type(box, text) {
  box.focus();
  box.select();
  document.execCommand("insertText", false, text);
}

function enlarge(item, picture) {
  const image = new Image();
  image.onerror = () => {
    image.onerror = null;
    image.src = picture; // The file is elsewhere, or in a format that the browser cannot show.
  };
  image.src = addressOf(item);
  byId("enlarged").replaceChildren(image);
  byId("enlarged").showModal();
}

// A text box cannot underline, so the model's words stand above it.
function showDoubt(line, words) {
  for (const [text, , support] of words) {
    const isDoubtful = (support ?? 1) < line.dataset.below;
    const title = isDoubtful ? `The picture shows this with a probability of ${Math.round(100 * support)}%` : "";
    line.append(Object.assign(document.createElement(isDoubtful ? "u" : "span"), { textContent: text, title }), " ");
    if (isDoubtful) line.hidden = false;
  }
}

function makeRow(index) {
  const item = items[index];
  const row = byId("row").content.firstElementChild.cloneNode(true);
  const [text, tick] = row.querySelectorAll("textarea, input");
  row.id = `row-${index}`;
  row.dataset.index = index;
  row.classList.toggle("doubtful", item.review);
  row.addEventListener("focusin", () => remember(index));
  const picture = byId(`picture-${index}`).textContent;
  if (picture) row.querySelector("img").src = picture;
  row.querySelector(".enlarge").onclick = () => enlarge(item, picture);
  row.querySelector(".name").textContent = item.path;
  row.querySelector(".doubt").textContent = item.truncated ? "Cut off" : item.review ? "Doubtful" : "";
  row.querySelector("small").textContent = item.match === null ? "not checked" : `match ${item.match.toFixed(3)}`;
  showDoubt(row.querySelector(".words"), item.words);
  text.value = textOf(item);
  text.ariaLabel = `Caption of ${item.path}`;
  tick.checked = Boolean(item.edit?.isRight);
  text.oninput = tick.onchange = () => {
    record(item, { text: text.value, isRight: tick.checked });
    showStates();
  };
  row.querySelector(".reset").onclick = () => {
    tick.checked = false;
    type(text, item.caption);
  };
  // The model's own caption comes last, as the way back.
  for (const candidate of [...item.others, item.caption]) {
    const button = Object.assign(document.createElement("button"), { textContent: candidate, dir: "auto" });
    button.onclick = () => type(text, candidate);
    row.querySelector(".others").append(button);
  }
  return row;
}

function remember(index) {
  current = index;
  withStorage((storage) => storage.setItem(placeKey, items[index].path));
}

function showPage(number) {
  page = Math.min(Math.max(Math.trunc(number) || 0, 0), pages - 1);
  const first = page * PAGE_SIZE;
  const rows = items.slice(first, first + PAGE_SIZE).map((_, offset) => makeRow(first + offset));
  byId("rows").replaceChildren(...rows);
  byId("page").value = page + 1;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
  showStates();
}

function turnTo(number) {
  showPage(number);
  if (items.length) remember(page * PAGE_SIZE);
  scrollTo(0, 0);
}

function focusRow(index) {
  if (!items[index]) return;
  if (!byId(`row-${index}`)) showPage(index / PAGE_SIZE);
  byId(`row-${index}`).querySelector("textarea").focus();
  if (index) byId(`row-${index}`).scrollIntoView({ block: "center" });
}

// A spreadsheet evaluates these even in quotes. mtsm takes the apostrophe off as it reads the table.
function cell(text) {
  const guard = /^'*(\s*[-=+@＝＋－＠]|[\t\r\n])/.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

function save() {
  if (byId("save").disabled) return;
  // The last column tells mtsm to take each caption as it is, whatever it looks like.
  const rows = items.filter(isDone).map((item) => [pathOf(item), toSave(item), isEdited(item) ? "edited" : "right"]);
  const lines = [["image", "caption", "reviewed"], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "reviewed.csv" }).click();
  for (const item of items.filter(isPending)) record(item, { saved: toSave(item) });
  showStates();
}

function approve(row) {
  const tick = row.querySelector("input");
  tick.checked = true;
  tick.onchange();
  focusRow(current + 1);
}

function onKey(event) {
  // Safari ends the composition before it sends the Enter that ended it, with this key code.
  if (event.isComposing || event.keyCode === 229 || byId("enlarged").open) return;
  const row = byId(`row-${current}`);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  // A layout without Latin letters has the shortcut at S's place.
  const isS = /^[a-z]$/i.test(event.key) ? event.key.toLowerCase() === "s" : event.code === "KeyS";
  // Option and a digit types a character on a Mac, and so does AltGr, which is Ctrl and Alt.
  const picks = /^[1-9]$/.test(event.key) && (event.altKey ? !event.ctrlKey : isMac && event.ctrlKey);
  const takesEnter = event.target.matches("button, summary, #page");
  if ((event.ctrlKey || event.metaKey) && !event.altKey && isS) {
    if (!event.repeat) save();
  } else if (!row) return;
  else if (event.key === "Enter" && !event.shiftKey && !takesEnter) {
    if (!event.repeat) approve(row);
  } else if (event.altKey && step) focusRow(current + step);
  else if (picks) row.querySelector(".others").children[event.key - 1]?.click();
  else return;
  event.preventDefault();
}

function start() {
  byId("pages").textContent = pages;
  if (isMac) byId("candidate-key").textContent = "Control";
  byId("previous").onclick = () => turnTo(page - 1);
  byId("next").onclick = () => turnTo(page + 1);
  byId("page").onchange = (event) => turnTo(event.target.value - 1);
  byId("save").onclick = save;
  byId("enlarged").onclick = () => byId("enlarged").close();
  document.onkeydown = onKey;
  // Another tab may have the same page open.
  onstorage = (event) => {
    if (event.key === placeKey) return;
    restoreEdits();
    showPage(page);
  };
  restoreEdits();
  showPage(0);
  const lastPath = withStorage((storage) => storage.getItem(placeKey));
  const last = items.findIndex((item) => item.path === lastPath);
  focusRow(last < 0 ? items.findIndex((item) => !isDone(item)) : last);
  byId("rows").ariaBusy = "false";
}

history.scrollRestoration = "manual";
// If a file's page uses localStorage before Chromium has registered the page, it can get an empty
// store that keeps nothing, and no error. Any answer from IndexedDB comes after that moment.
Promise.resolve()
  .then(() => indexedDB.databases())
  .then(start, start);
