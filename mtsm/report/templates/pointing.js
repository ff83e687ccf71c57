const CELLS = 240; // Along each side of the shade over a photo.
const DARKEST = 0.8;

// Each place is as bright as the weights of the boxes that hold it, as in mtsm.drawing.
function shade(canvas, boxes, weights) {
  const light = new Float32Array(CELLS * CELLS);
  boxes.forEach((box, index) => {
    const [x0, y0, x1, y1] = box.map((value) => Math.round(Math.min(Math.max(value, 0), 1) * CELLS));
    for (let y = y0; y < y1; y++) for (let x = x0; x < x1; x++) light[y * CELLS + x] += weights[index];
  });
  const least = light.reduce((a, b) => Math.min(a, b));
  const most = light.reduce((a, b) => Math.max(a, b));
  const pixels = new ImageData(CELLS, CELLS);
  if (most > least) {
    light.forEach((value, index) => {
      pixels.data[4 * index + 3] = (255 * DARKEST * (most - value)) / (most - least);
    });
  }
  canvas.width = canvas.height = CELLS;
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

function show(word) {
  const card = word.closest(".card");
  const line = word.closest(".line");
  const weights = JSON.parse(word.dataset.weights);
  const labels = JSON.parse(line.dataset.labels);
  shade(card.querySelector("canvas"), JSON.parse(line.dataset.boxes), weights);
  const own = [...card.querySelectorAll(".line")].indexOf(line);
  card.querySelectorAll(".boxes").forEach((boxes, index) => (boxes.hidden = index !== own));
  const strongest = [...weights.keys()].sort((a, b) => weights[b] - weights[a]).slice(0, 3);
  const shares = strongest.map((index) => `${labels[index]} ${Math.round(100 * weights[index])}%`);
  card.querySelector("output").textContent = shares.join(", ");
}

function hide(word) {
  const card = word.closest(".card");
  card.querySelector("canvas").getContext("2d").clearRect(0, 0, CELLS, CELLS);
  card.querySelector("output").textContent = "";
}

const actions = { mouseover: show, focusin: show, mouseout: hide, focusout: hide };
for (const [name, action] of Object.entries(actions)) {
  document.addEventListener(name, ({ target }) => target.matches?.(".word") && action(target));
}
