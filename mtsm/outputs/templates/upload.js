"use strict";
const AT_ONCE = 4; // Enough to share a batch, and too few to fill the server's queue.
const byId = (id) => document.getElementById(id);
const waiting = [];
let running = 0;

async function ask(file) {
  const headers = byId("key").value ? { Authorization: `Bearer ${byId("key").value}` } : {};
  for (;;) {
    const reply = await fetch(`caption?style=${byId("style").value}`, { method: "POST", body: file, headers });
    if (reply.status !== 503) return reply.json();
    await new Promise((wake) => setTimeout(wake, 1000 * (reply.headers.get("Retry-After") ?? 5)));
  }
}

async function fill(row, file) {
  const [box, line, state] = ["textarea", ".words", ".state"].map((name) => row.querySelector(name));
  const before = box.value;
  const found = await ask(file).catch(() => ({ error: "The server cannot be reached." }));
  state.classList.toggle("error", Boolean(found.error));
  state.textContent = found.error ?? "";
  if (found.error) return;
  const isCorrected = box.value !== before || before !== (box.dataset.caption ?? "");
  if (isCorrected) state.textContent = "Your text is kept. The new caption is above it.";
  else box.value = box.dataset.caption = found.caption;
  const words = found.words.length ? found.words : [{ word: found.caption }];
  const shown = ({ word, doubtful }) => Object.assign(document.createElement(doubtful ? "u" : "span"), { textContent: word });
  line.replaceChildren(...words.flatMap((word) => [shown(word), " "]));
  line.hidden = !isCorrected && !words.some((word) => word.doubtful);
  row.querySelector(".keywords").textContent = found.keywords.join(", ");
}

async function work() {
  if (running === AT_ONCE) return;
  running += 1;
  while (waiting.length) await fill(...waiting.shift());
  running -= 1;
}

async function copy(box, state) {
  box.select();
  // A page without HTTPS has no clipboard of the newer kind, unless it is on this machine.
  if (navigator.clipboard) await navigator.clipboard.writeText(box.value);
  else document.execCommand("copy");
  state.textContent = "Copied.";
}

function add(files) {
  const rows = [...files].map((file) => {
    const row = byId("row").content.firstElementChild.cloneNode(true);
    const [box, state] = [row.querySelector("textarea"), row.querySelector(".state")];
    row.querySelector("img").src = URL.createObjectURL(file);
    row.querySelector(".name").textContent = file.name;
    box.ariaLabel = `Caption of ${file.name}`;
    row.querySelector(".copy").onclick = () => copy(box, state);
    row.querySelector(".again").onclick = () => {
      state.textContent = "Captioning…";
      waiting.push([row, file]);
      work();
    };
    row.querySelector(".again").click();
    return row;
  });
  byId("rows").prepend(...rows);
}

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
