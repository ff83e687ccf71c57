"use strict";
// Rows of photos whose captions a person corrects. The page's own script follows this one, and has
// `pictureOf`, `addressOf`, `extendRow` and `showProgress`.
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
let items = [];
const isMac = /Mac|iP/.test(navigator.platform);
let page = 0;
let current = 0; // The row that the shortcuts act on.
const approvals = []; // Those by Enter since the last typing, for Ctrl+Z.

// An edit is kept under its photo's hash, so it outlasts a page that is written again or moved,
// and never passes to another photo at the same path.
const storageKey = (item) => `mtsm-review:${item.photo}:${item.path.split("/").pop()}`;
const placeKey = `mtsm-review-place:${location.pathname}`;
const plain = (text) => text.trim().replace(/ +/g, " ").replace(/ ?\n ?/g, "\n");
const textOf = (item) => item.edit?.text ?? item.caption;
const isEdited = (item) => plain(textOf(item)) !== plain(item.caption);
const isDone = (item) => Boolean(plain(textOf(item)) && (item.edit?.isRight || isEdited(item)));
const toSave = (item) => (isDone(item) ? (isEdited(item) ? textOf(item).trim() : item.caption) : undefined);
const removedOf = (item) => (item.keywords ?? []).filter((word) => item.edit?.removed?.includes(word));
const isInTable = (item) => isDone(item) || removedOf(item).length > 0;
const isPending = (item) => toSave(item) !== item.edit?.saved || removedOf(item).join() !== (item.edit?.savedRemoved ?? "");
const rowOf = (item) => byId(`row-${items.indexOf(item)}`);

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function restoreEdits() {
  withStorage((storage) => {
    for (const item of items) item.edit = JSON.parse(storage.getItem(storageKey(item)));
  });
}

function record(item, changes) {
  item.edit = { ...item.edit, ...changes };
  if (!item.edit.isRight && !isEdited(item)) delete item.edit.text; // A new caption may take its place.
  if (item.edit.text === undefined && !isInTable(item) && !isPending(item)) item.edit = null;
  withStorage((storage) => {
    if (item.edit) storage.setItem(storageKey(item), JSON.stringify(item.edit));
    else storage.removeItem(storageKey(item));
  });
}

function stateOf(item) {
  if (!isInTable(item)) return isPending(item) ? "Will leave the table when you save." : "Not in the table. Ticking adds the text above.";
  const what = !isDone(item) ? "only the keywords" : isEdited(item) ? "your text" : "the model's text";
  return isPending(item) ? `Not saved yet. The table will have ${what}.` : `Saved with ${what}.`;
}

function showStates() {
  const done = items.filter(isDone).length;
  const doubtful = items.filter((item) => item.review && !isDone(item)).length;
  const pending = items.filter(isPending).length;
  byId("count").textContent = `${done} of ${items.length} done` + (items.some((item) => item.match) || doubtful ? `, ${doubtful} doubtful left` : "");
  byId("pending").textContent = pending ? `${pending} not saved` : "";
  byId("save").disabled = !items.some(isInTable) && !pending;
  showProgress();
  for (const row of byId("rows").children) {
    const item = items[row.dataset.index];
    row.classList.toggle("done", isDone(item));
    row.querySelector(".state").textContent = stateOf(item);
    row.querySelector(".state").classList.toggle("pending", isPending(item));
    row.querySelector(".reset").disabled = !item.edit?.isRight && !isEdited(item) && !removedOf(item).length;
    for (const button of row.querySelector(".keywords").children) button.ariaPressed = removedOf(item).includes(button.textContent);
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
  const picture = pictureOf(item);
  if (picture) row.querySelector("img").src = picture;
  row.querySelector(".enlarge").onclick = () => enlarge(item, picture);
  row.querySelector(".name").textContent = item.path;
  row.querySelector(".doubt").textContent = item.truncated ? "Cut off" : item.review ? "Doubtful" : "";
  row.querySelector("small").textContent = item.match === null ? "not checked" : `match ${item.match?.toFixed(3)}`;
  showDoubt(row.querySelector(".words"), item.words);
  text.value = textOf(item);
  text.ariaLabel = `Caption of ${item.path}`;
  tick.checked = Boolean(item.edit?.isRight);
  tick.onchange = () => {
    record(item, { text: text.value, isRight: tick.checked });
    showStates();
  };
  text.oninput = (event) => {
    approvals.length = 0;
    tick.onchange();
    // The browser has one history for all rows, so it can undo in one that is off the screen.
    if (event.inputType?.startsWith("history")) focusRow(index, true);
  };
  for (const word of item.keywords ?? []) {
    const button = Object.assign(document.createElement("button"), { textContent: word, title: "Remove this keyword, or put it back" });
    button.onclick = () => {
      const removed = removedOf(item);
      record(item, { removed: removed.includes(word) ? removed.filter((other) => other !== word) : [...removed, word] });
      showStates();
    };
    row.querySelector(".keywords").append(button);
  }
  row.querySelector(".reset").onclick = () => {
    tick.checked = false;
    record(item, { removed: [] });
    type(text, item.caption);
  };
  // The model's own caption comes last, as the way back.
  for (const candidate of [...item.others, item.caption]) {
    const button = Object.assign(document.createElement("button"), { textContent: candidate, dir: "auto" });
    button.onclick = () => type(text, candidate);
    row.querySelector(".others").append(button);
  }
  extendRow(row, item);
  return row;
}

function remember(index) {
  current = index;
  withStorage((storage) => storage.setItem(placeKey, items[index].path));
}

function showPage(number) {
  const pages = Math.max(Math.ceil(items.length / PAGE_SIZE), 1);
  byId("pages").textContent = pages;
  byId("paging").hidden = pages === 1;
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

function focusRow(index, scrolls = index > 0) {
  if (!items[index]) return;
  if (!byId(`row-${index}`)) showPage(index / PAGE_SIZE);
  byId(`row-${index}`).querySelector("textarea").focus();
  if (scrolls) byId(`row-${index}`).scrollIntoView({ block: "center" });
}

// A spreadsheet evaluates these even in quotes. mtsm takes the apostrophe off as it reads the table.
function cell(text) {
  const guard = /^'*(\s*[-=+@＝＋－＠]|[\t\r\n])/.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

function save() {
  if (byId("save").disabled) return;
  // `reviewed` tells mtsm to take each caption as it is, and `author` which keywords the model gave.
  const rows = items.filter(isInTable).map((item) => {
    const kept = (item.keywords ?? []).filter((word) => !removedOf(item).includes(word));
    const keywords = kept.map((word) => (/[,;]/.test(word) ? `"${word}"` : word)).join(", ");
    return [item.path, toSave(item) ?? "", !isDone(item) ? "" : isEdited(item) ? "edited" : "right", keywords, item.record];
  });
  const width = items.some((item) => item.keywords) ? 5 : 3;
  const header = ["image", "caption", "reviewed", "keywords", "author"];
  const lines = [header, ...rows].map((row) => `${row.slice(0, width).map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "reviewed.csv" }).click();
  for (const item of items.filter(isPending)) record(item, { saved: toSave(item), savedRemoved: removedOf(item).join() });
  showStates();
}

function approve(row) {
  const tick = row.querySelector("input");
  approvals.push({ item: items[current], isRight: tick.checked });
  tick.checked = true;
  tick.onchange();
  focusRow(current + 1);
}

function undoApproval({ item, isRight }) {
  if (!items.includes(item)) return;
  record(item, { isRight });
  focusRow(items.indexOf(item), true);
  rowOf(item).querySelector("input").checked = isRight;
  showStates();
}

function onKey(event) {
  // Safari ends the composition before it sends the Enter that ended it, with this key code.
  if (event.isComposing || event.keyCode === 229 || byId("enlarged").open) return;
  const row = byId(`row-${current}`);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  // A layout without Latin letters has the shortcuts at their places.
  const letter = (/^[a-z]$/i.test(event.key) ? event.key : event.code?.replace("Key", ""))?.toLowerCase();
  const command = (event.ctrlKey || event.metaKey) && !event.altKey && letter;
  // Option and a digit types a character on a Mac, and so does AltGr, which is Ctrl and Alt.
  const picks = /^[1-9]$/.test(event.key) && (event.altKey ? !event.ctrlKey : isMac && event.ctrlKey);
  const takesEnter = event.target.matches("button, summary, #page, .controls *");
  if (command === "s") {
    if (!event.repeat) save();
  } else if (command === "z" && !event.shiftKey && approvals.length) undoApproval(approvals.pop());
  else if (!row || !items[current].caption) return;
  else if (event.key === "Enter" && !event.shiftKey && !takesEnter) {
    if (!event.repeat) approve(row);
  } else if (event.altKey && step) focusRow(current + step);
  else if (picks) row.querySelector(".others").children[event.key - 1]?.click();
  else return;
  event.preventDefault();
}

function start(found) {
  items = found;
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
