"use strict";
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
const items = JSON.parse(byId("items").textContent);
const pages = Math.max(Math.ceil(items.length / PAGE_SIZE), 1);
let page = 0;

// An edit is kept under its image's path, so it also outlasts a page that is written again.
const storageKey = (item) => `mtsm-review:${item.path}`;
const textOf = (item) => item.edit?.text ?? item.caption;
const isDone = (item) => Boolean(item.edit?.text.trim());

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function restoreEdits() {
  withStorage((storage) => {
    for (const item of items) item.edit = JSON.parse(storage.getItem(storageKey(item)));
  });
}

function record(item, text, isRight) {
  item.edit = isRight || text !== item.caption ? { text, isRight } : null;
  withStorage((storage) => {
    if (item.edit) storage.setItem(storageKey(item), JSON.stringify(item.edit));
    else storage.removeItem(storageKey(item));
  });
  showCount();
}

function showCount() {
  const done = items.filter(isDone).length;
  const doubtful = items.filter((item) => item.review && !isDone(item)).length;
  byId("count").textContent = `${done} of ${items.length} done, ${doubtful} doubtful left`;
  byId("save").disabled = !done;
}

function makeRow(index) {
  const item = items[index];
  const row = byId("row").content.firstElementChild.cloneNode(true);
  const [text, tick] = row.querySelectorAll("textarea, input");
  const changed = () => {
    record(item, text.value, tick.checked);
    row.classList.toggle("done", isDone(item));
  };
  row.id = `row-${index}`;
  row.classList.toggle("doubtful", item.review);
  row.classList.toggle("done", isDone(item));
  const picture = byId(`picture-${index}`).textContent;
  if (picture) row.querySelector("img").src = picture;
  row.querySelector(".name").textContent = item.name;
  row.querySelector(".doubt").textContent = item.truncated ? "Cut off" : item.review ? "Doubtful" : "";
  row.querySelector("small").textContent = `match ${item.match.toFixed(3)}`;
  text.value = textOf(item);
  text.ariaLabel = `Caption of ${item.name}`;
  tick.checked = Boolean(item.edit?.isRight);
  text.oninput = tick.onchange = changed;

  // The model's own caption comes last, as the way back.
  const buttons = [...item.others, item.caption].map((candidate) => {
    const button = Object.assign(document.createElement("button"), { textContent: candidate, dir: "auto" });
    button.onclick = () => {
      text.value = candidate;
      changed();
      text.focus();
    };
    return button;
  });
  row.querySelector(".others").append(...buttons);

  text.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const candidate = buttons[/^Digit(\d)$/.exec(event.code)?.[1] - 1];
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey) {
      tick.checked = true;
      changed();
      focusRow(index + 1);
    } else if (event.altKey && step) focusRow(index + step);
    else if (event.altKey && !event.ctrlKey && candidate) candidate.click();
    else return;
    event.preventDefault();
  };
  return row;
}

function showPage(number) {
  page = Math.min(Math.max(Math.trunc(number) || 0, 0), pages - 1);
  const first = page * PAGE_SIZE;
  const rows = items.slice(first, first + PAGE_SIZE).map((_, offset) => makeRow(first + offset));
  byId("rows").replaceChildren(...rows);
  byId("page").value = page + 1;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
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
  const rows = items.filter(isDone).map((item) => [item.path, textOf(item).trim()]);
  if (!rows.length) return;
  const lines = [["image", "caption"], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "reviewed.csv" }).click();
}

byId("pages").textContent = pages;
byId("previous").onclick = () => showPage(page - 1);
byId("next").onclick = () => showPage(page + 1);
byId("page").onchange = (event) => showPage(event.target.value - 1);
byId("save").onclick = save;
document.onkeydown = (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "s") {
    event.preventDefault();
    save();
  }
};
// Another tab may have the same page open.
onstorage = () => {
  restoreEdits();
  showPage(page);
  showCount();
};
restoreEdits();
showCount();
showPage(0);
focusRow(items.findIndex((item) => !isDone(item)));
