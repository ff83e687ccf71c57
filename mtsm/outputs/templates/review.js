
const pictureOf = (item) => byId(`picture-${items.indexOf(item)}`).textContent;
// The page holds no path of the machine that wrote it. The photos are found from where it is now.
const addressOf = (item) => new URL(`./${item.path.split("/").map(encodeURIComponent).join("/")}`, location.href);
const extendRow = () => {};
const showProgress = () => {};

// Edits that were stored under a photo's absolute path move to its hash.
function migrate(item) {
  const isRelative = location.protocol === "file:" && !item.path.startsWith("~/");
  const path = isRelative ? decodeURIComponent(addressOf(item).pathname).replace(/^\/(?=[A-Za-z]:)/, "") : item.path;
  withStorage((storage) => {
    const earlier = storage.getItem(`mtsm-review:${path}`);
    if (earlier && !storage.getItem(storageKey(item))) storage.setItem(storageKey(item), earlier);
    if (earlier) storage.removeItem(`mtsm-review:${path}`);
  });
}

function begin() {
  const found = JSON.parse(byId("items").textContent);
  found.forEach(migrate);
  start(found);
}

// If a file's page uses localStorage before Chromium has registered the page, it can get an empty
// store that keeps nothing, and no error. Any answer from IndexedDB comes after that moment.
Promise.resolve()
  .then(() => indexedDB.databases())
  .then(begin, begin);
