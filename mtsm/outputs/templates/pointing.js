const CELLS = 240; // Along each side of the shade over a photo.
const DARKEST = 0.8;

// A cell's brightness is the total weight of the boxes covering it, as in mtsm.images.drawing.
function shade(canvas, boxes, weights) {
  const heatmap = new Float32Array(CELLS * CELLS);
  boxes.forEach((box, index) => {
    const [x0, y0, x1, y1] = box.map((value) => Math.round(Math.min(Math.max(value, 0), 1) * CELLS));
    for (let y = y0; y < y1; y++) for (let x = x0; x < x1; x++) heatmap[y * CELLS + x] += weights[index];
  });
  const min = heatmap.reduce((a, b) => Math.min(a, b));
  const max = heatmap.reduce((a, b) => Math.max(a, b));
  const pixels = new ImageData(CELLS, CELLS);
  if (max > min) {
    heatmap.forEach((value, index) => {
      pixels.data[4 * index + 3] = (255 * DARKEST * (max - value)) / (max - min);
    });
  }
  canvas.width = canvas.height = CELLS;
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

// A grid cell is named for the ninth of the picture that its centre is in.
function placeOf([x0, y0, x1, y1]) {
  const row = ["top", "", "bottom"][Math.floor(1.5 * (y0 + y1))];
  const column = ["left", "", "right"][Math.floor(1.5 * (x0 + x1))];
  return `${row} ${column}`.trim() || "centre";
}

// The box with the most weight is lit, unless it has less than an even share of the attention.
function light(group, weights) {
  const boxes = [...group.querySelectorAll(".box")];
  const weightOf = (box) => weights[box.dataset.region];
  const [strongest] = boxes.sort((a, b) => weightOf(b) - weightOf(a));
  const isLit = (box) => box === strongest && weightOf(box) * weights.length >= 1;
  boxes.forEach((box) => (box.dataset.state = isLit(box) ? "lit" : "dim"));
}

function show(word) {
  const card = word.closest(".card");
  const line = word.closest(".line");
  const weights = JSON.parse(word.dataset.weights);
  const labels = JSON.parse(line.dataset.labels);
  shade(card.querySelector("canvas"), JSON.parse(line.dataset.boxes), weights);
  const lineIndex = [...card.querySelectorAll(".line")].indexOf(line);
  card.querySelectorAll(".boxes").forEach((boxes, index) => (boxes.hidden = index !== lineIndex));
  light(card.querySelectorAll(".boxes")[lineIndex], weights);
  const totals = new Map();
  JSON.parse(line.dataset.boxes).forEach((box, index) => {
    const name = labels[index] === "grid cell" ? placeOf(box) : labels[index];
    totals.set(name, (totals.get(name) ?? 0) + weights[index]);
  });
  const strongest = [...totals].sort((a, b) => b[1] - a[1]).slice(0, 3);
  const percentages = strongest.map(([name, weight]) => `${name} ${Math.round(100 * weight)}%`);
  card.querySelector("output").textContent = percentages.join(", ");
}

function hide(word) {
  const card = word.closest(".card");
  card.querySelector("canvas").getContext("2d").clearRect(0, 0, CELLS, CELLS);
  card.querySelectorAll(".box").forEach((box) => delete box.dataset.state);
  card.querySelector("output").textContent = "";
}

const actions = { mouseover: show, focusin: show, mouseout: hide, focusout: hide };
for (const [name, action] of Object.entries(actions)) {
  document.addEventListener(name, ({ target }) => target.matches?.(".word") && action(target));
}
