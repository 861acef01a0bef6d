// What Netlify's own parsers and matcher make of the files in the working directory, for each URL that is given.
const { readFileSync } = require("node:fs");
const { pathToFileURL } = require("node:url");

const load = (name) => import(pathToFileURL(`${process.env.NODE_PATH}/@netlify/${name}/lib/index.js`));

async function main() {
  const parsed = await (await load("redirect-parser")).parseAllRedirects({ redirectsFiles: ["_redirects"], configRedirects: [], minimal: true });
  const { headers } = await (await load("headers-parser")).parseAllHeaders({ headersFiles: ["_headers"], configHeaders: [], minimal: false });
  const matcher = await require("netlify-redirector").parsePlain(readFileSync("_redirects", "utf8"), {});
  const answers = process.argv.slice(2).map((url) => {
    const [path, query = ""] = url.split("?");
    const request = { scheme: "http", host: "localhost", path, query, headers: {}, cookieValues: {}, getHeader: () => "", getCookie: () => "" };
    const { status, to } = matcher.match(request) ?? {};
    const matching = headers.filter(({ forRegExp }) => forRegExp.test(path));
    return { status, to, headers: Object.assign({}, ...matching.map(({ values }) => values)) };
  });
  const refusedLines = parsed.errors.flatMap(({ message }) => message.match(/redirect line (\d+)/)?.[1] ?? []);
  console.log(JSON.stringify({ answers, refusedLines }));
}

main();
