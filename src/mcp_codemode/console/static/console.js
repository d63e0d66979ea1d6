// Keeps the page up to date. The server renders everything; this only fetches it again.
import { morph } from "./morph.js";

// A question that has just appeared, or moved, takes no answer for this long: the click was meant for something else.
const SETTLE_MS = 700;
const RETRY_MS = 2000;

const home = document.body.dataset.home;
const main = document.querySelector("main");
const title = document.title;
const tabs = new BroadcastChannel(home);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function fetchPage(address) {
  const response = await fetch(address);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function showOffline(isOffline) {
  document.getElementById("offline").hidden = !isOffline;
}

function showWaiting(count) {
  const badge = document.getElementById("waiting");
  if (badge.textContent !== String(count || "")) badge.textContent = count || "";
  document.title = count ? `(${count}) ${title}` : title;
  const icon = document.querySelector("link[rel=icon]");
  const address = new URL(count ? "icon-waiting.svg" : "icon.svg", import.meta.url).pathname;
  if (icon.getAttribute("href") !== address) icon.href = address;
}

let settling;
function settleAnswers() {
  const disable = (value) => main.querySelectorAll(".answers button").forEach((each) => (each.ariaDisabled = value));
  disable("true");
  clearTimeout(settling);
  settling = setTimeout(disable, SETTLE_MS, null);
}

const loaded = new WeakMap();
async function loadOpenCalls() {
  for (const place of main.querySelectorAll("details[open] > [data-src]")) {
    const address = place.dataset.src;
    if (loaded.get(place) === address) continue;
    loaded.set(place, address);
    try {
      const page = await fetchPage(address);
      place.replaceChildren(page.querySelector(".exchange, .empty"));
    } catch {
      loaded.delete(place);
    }
  }
}

let state = ""; // Of the approvals, when this tab last heard of them.
const questionIds = () => [...main.querySelectorAll(".question")].map((each) => each.id).join();

async function update() {
  try {
    const fresh = (await fetchPage(location.href)).getElementById("main");
    const before = questionIds();
    const output = main.querySelector("#output pre");
    const isFollowing = output && output.scrollHeight - output.scrollTop - output.clientHeight < 4;
    if (fresh.dataset.section) morph(main, fresh); // An error does not replace what is being read.
    if (isFollowing) output.scrollTop = output.scrollHeight;
    if (questionIds() !== before) settleAnswers();
    loadOpenCalls();
  } catch {
    state = ""; // The next news tries again, or says that the console has stopped.
  }
}

let updating = Promise.resolve();
const refresh = () => (updating = updating.then(update)); // In order, so that an older page never follows a newer one.

async function refreshWhileLive() {
  for (;;) {
    await pause(1000 * (Number(main.dataset.refresh) || 1));
    if (main.dataset.refresh && !document.hidden) await refresh();
  }
}

function take(news) {
  showOffline(!news);
  if (news) showWaiting(news.waiting);
  if (news && news.state !== state && main.dataset.section === "Approvals") refresh();
  state = news?.state ?? "";
}

// One tab holds a request open for all, since a browser allows few connections. It also tells gateways to open no other.
async function watch() {
  for (;;) {
    const news = await fetch(`${home}/watch`, { method: "POST", body: new URLSearchParams({ state }) })
      .then((response) => response.json())
      .catch(() => null);
    if (!news) await pause(RETRY_MS); // Leaving the page fails the request too, and that is no news.
    tabs.postMessage(news);
    take(news);
  }
}

main.addEventListener("toggle", loadOpenCalls, true);
main.addEventListener("submit", (event) => {
  if (event.submitter?.ariaDisabled) event.preventDefault();
  else if (event.target.method === "post") event.submitter.ariaDisabled = "true";
});
document.addEventListener("visibilitychange", settleAnswers);
tabs.addEventListener("message", (event) => take(event.data));

localStorage.setItem("home", home);
showWaiting(Number(document.getElementById("waiting").textContent));
settleAnswers();
refreshWhileLive();
navigator.locks.request(home, watch);
