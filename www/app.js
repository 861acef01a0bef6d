// Fetches the style sheet and shows the response. Later requests send the last ETag, so the
// answer is 304 until the file changes.

const answer = document.querySelector("#answer");
const button = document.querySelector("#ask");
let etag = null;

async function ask() {
  const started = performance.now();
  try {
    const headers = etag ? { "If-None-Match": etag } : {};
    const response = await fetch("style.css", { cache: "no-store", headers });
    await response.arrayBuffer();
    const took = (performance.now() - started).toFixed(1);
    etag = response.headers.get("ETag");
    const shown = ["ETag", "Cache-Control", "Content-Encoding"].filter((name) => response.headers.has(name));
    answer.textContent = [
      "GET style.css",
      `${response.status} ${response.statusText} in ${took} ms`,
      ...shown.map((name) => `${name}: ${response.headers.get(name)}`),
    ].join("\n");
  } catch {
    answer.textContent = "The server did not answer.";
  }
}

button.addEventListener("click", ask);
button.hidden = false;
ask();
