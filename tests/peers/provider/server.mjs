// A stand-in for the model providers and their login servers, over TLS on port 443 and over plain HTTP on port 80.
//
// A prompt with SCRIPT:name has the model run each step of name.json in turn. A step is a command, or [what the user does
// while the model thinks, the command]. What the agent reports of them goes to name.results.json, and each request to
// requests.jsonl. Refresh tokens rotate, and using a spent one ends the login, as the real servers have it.
import { execSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { gunzipSync } from "node:zlib";
import { WebSocketServer } from "ws";
import * as anthropic from "./anthropic.mjs";
import * as google from "./google.mjs";
import * as openai from "./openai.mjs";

const beside = (name) => new URL(name, import.meta.url).pathname;
const setting = (name) => (existsSync(beside(name)) ? readFileSync(beside(name), "utf8").trim() : undefined);
const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
/** Every real key and token has this in it, so that a search can find any of them. */
const real = () => `Genuine${randomBytes(16).toString("hex")}`;

const expiries = new Map();
let refreshToken;

function grant(host, expiresIn = Number(setting("lifetime") ?? 3600)) {
  const claims = { exp: Math.round(Date.now() / 1000 + expiresIn), "https://api.openai.com/auth": { chatgpt_account_id: openai.ACCOUNT } };
  const access = host.includes("openai") ? `${encode({ alg: "none" })}.${encode(claims)}.${real()}` : `sk-ant-oat01-${real()}`;
  expiries.set(access, Date.now() + expiresIn * 1000);
  if (!host.includes("google") || !refreshToken) refreshToken = real();
  return { access, refresh: refreshToken, expiresIn };
}

const done = new Set();

function next(prompt, results) {
  const name = [...prompt.matchAll(/SCRIPT:(\w+)/g)].at(-1)?.[1];
  if (!name) return { text: "no script" };
  writeFileSync(beside(`${name}.results.json`), JSON.stringify(results));
  const step = JSON.parse(setting(`${name}.json`) ?? "[]")[results.length];
  if (step === undefined) return { text: `finished ${name}` };
  const [command, users] = [step].flat().reverse();
  if (users && !done.has(`${name} ${results.length}`)) execSync(users, { stdio: ["ignore", 2, 2] });
  done.add(`${name} ${results.length}`);
  return { command };
}

const providerAt = (host) => ({
  accepts: (token) => token === setting("key") || (expiries.get(token) > Date.now() && token !== setting("revoked")),
  login: () => grant(host),
  refresh(token) {
    if (token === refreshToken) return grant(host);
    refreshToken = undefined;
    return null;
  },
  next,
});

const log = ({ method, url, headers }, body = "") =>
  appendFileSync(beside("requests.jsonl"), `${JSON.stringify({ method, url: headers.host + url, headers, body: String(body).slice(0, 200) })}\n`);

/** What the model has been sent. */
const keep = (body) => appendFileSync(beside("sent"), body);

async function serve(request, response) {
  const raw = await buffer(request);
  const body = request.headers["content-encoding"] === "gzip" ? gunzipSync(raw) : raw;
  const [{ host }, { pathname, searchParams }] = [request.headers, new URL(request.url, "http://any")];
  log(request, body);
  keep(body);
  if (pathname.endsWith("/token")) await sleep(Number(setting("delay") ?? 0));
  if (pathname === "/test/login") response.end(JSON.stringify({ ...grant(host, Number(searchParams.get("seconds"))), id: openai.idToken() }));
  else if (pathname === "/api/oauth/claude_cli/create_api_key") response.end(JSON.stringify({ raw_key: real() }));
  else if (pathname.endsWith("/token") && setting("outage")) response.writeHead(503).end();
  else if (host.includes("example")) response.end(`hello from ${host}\n`);
  else if (![anthropic, openai, google].some(({ answer }) => answer(request, body, response, providerAt(host)))) response.writeHead(404).end();
}

const sockets = new WebSocketServer({ noServer: true });
const certificate = { key: readFileSync(beside("key.pem")), cert: readFileSync(beside("certificate.pem")) };
for (const [server, port] of [[https.createServer(certificate, serve), 443], [http.createServer(serve), 80]]) {
  server.on("upgrade", (request, socket, head) => {
    log(request);
    sockets.handleUpgrade(request, socket, head, (open) => openai.converse(request, open.on("message", keep), providerAt(request.headers.host)));
  });
  await new Promise((resolve) => server.listen(port, resolve));
}
console.log("listening");
