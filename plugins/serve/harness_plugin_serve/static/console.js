// The console's three views, and how they keep up with the server.

import { button, empty, h, letterCard, outcome, requestCard, sessionRow, timelineEntry } from "./parts.js";

const POLL_MS = 2000;
const SUMMARY_MS = 10000;
const STATUSES = ["running", "waiting", "completed", "failed", "stopped", "interrupted"];
const $ = (selector) => document.querySelector(selector);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let view = new AbortController(); // aborted when the view is left
let refresh = () => {};
let toastTimer;

async function request(path, query = {}, options = {}) {
  // Not a cookie: a browser would send that to every other port of this host.
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { headers, ...options });
  if (response.status === 401) askForToken();
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response;
}

const read = async (path, query) => (await request(path, query, { signal: view.signal })).json();

const sender = (path) => async (body) => {
  const toast = $("#toast");
  try {
    const reply = await (await request(path, {}, { method: "POST", body: JSON.stringify(body) })).json();
    Object.assign(toast, { textContent: reply.message, className: "plain" });
  } catch (error) {
    Object.assign(toast, { textContent: error.message, className: "bad" });
  }
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), Math.max(4000, 100 * toast.textContent.length));
  await refresh();
};

// Redraws only what has changed, so that a selection, the focus and a half-typed note all survive.
function reconcile(parent, items) {
  const known = new Map([...parent.children].map((child) => [child.key, child]));
  const wanted = items.map(([data, draw]) => {
    const key = JSON.stringify(data);
    return known.get(key) ?? Object.assign(draw(data), { key });
  });
  for (const child of known.values()) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at] ?? null));
}

function cards(inbox) {
  const hidden = inbox.total - inbox.requests.length - inbox.letters.length;
  return [
    ...inbox.requests.map((each) => [each, () => requestCard(each, sender("decide"))]),
    ...inbox.letters.map((each) => [each, () => letterCard(each, sender("dead-letter"))]),
    ...(hidden ? [[hidden, () => h("p.hint", {}, `${hidden.toLocaleString()} more follow as these are decided.`)]] : []),
  ];
}

// Each view fills the page, and returns the function that brings it up to date.

function sessionsView(main) {
  const search = { text: "", status: "", page: 0 };
  const change = (values) => Object.assign(search, { page: 0 }, values) && refresh();
  const hint = "Search";
  const text = h("input", { type: "search", placeholder: hint, ariaLabel: hint, oninput: () => change({ text: text.value }) });
  const status = h("select", { ariaLabel: "Status", onchange: () => change({ status: status.value }) },
    h("option", { value: "" }, "Any status"), STATUSES.map((each) => h("option", {}, each)));
  const newer = h("button", { onclick: () => change({ page: search.page - 1 }) }, "Newer");
  const older = h("button", { onclick: () => change({ page: search.page + 1 }) }, "Older");
  const [tools, list, page] = [h("div.tools", { hidden: true }, text, status), h("div"), h("small")];
  const pager = h("div.pager", { hidden: true }, newer, page, older);
  main.append(tools, list, pager);
  return async () => {
    const { sessions, has_more } = await read("sessions", search);
    const isNarrowed = Boolean(search.text || search.status || search.page);
    const none = () => isNarrowed
      ? empty("No session matches", "Try other words, or another status.")
      : empty("No sessions yet", "Start one with ", h("code", {}, 'harness run "TASK"'), " or from an AG-UI client. It appears here as it runs.");
    list.className = sessions.length ? "card" : "";
    reconcile(list, sessions.length ? sessions.map((row) => [row, sessionRow]) : [[isNarrowed, none]]);
    tools.hidden = !(sessions.length || isNarrowed);
    pager.hidden = !(search.page || has_more);
    [newer.disabled, older.disabled, page.textContent] = [!search.page, !has_more, `Page ${search.page + 1}`];
  };
}

function inboxView(main) {
  const none = () => empty("Nothing is waiting", "Approvals, questions and dead letters appear here.");
  return async (inbox) => reconcile(main, inbox.total ? cards(inbox) : [["", none]]);
}

function sessionView(main, session) {
  const [head, waiting, timeline] = [h("div"), h("div"), h("div.card.timeline")];
  main.append(head, waiting, h("h2", {}, "Timeline"), timeline);
  // The summary costs a reading of the whole session. It is due after news, and now and then in case its process died.
  let now, dueAt = 0;
  const markDue = () => { dueAt = 0; return refresh(); };
  const act = (path) => () => sender(path)({ session }).then(markDue);
  follow(session, timeline, markDue);
  return async () => {
    const inbox = await read("inbox", { session });
    reconcile(waiting, cards(inbox));
    if (!now || Date.now() >= dueAt) {
      dueAt = Date.now() + SUMMARY_MS;
      now = await read("session", { session });
    }
    const isOpen = ["running", "waiting", "interrupted"].includes(now.status) && !now.parent;
    const canContinue = isOpen && now.status !== "running" && !inbox.requests.length;
    const buttons = [
      canContinue && button("Continue", act("continue"), true),
      isOpen && !inbox.requests.length && button("Stop", act("stop")),
    ];
    reconcile(head, [[[now, inbox.requests.length], () => outcome(session, now, buttons)]]);
  };
}

// EventSource cannot send the token. After a lost connection the timeline is read again from its start.
async function follow(session, timeline, onNews) {
  const { signal } = view;
  while (!signal.aborted) {
    try {
      const reader = (await request("follow", { session }, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
      const calls = new Map();
      timeline.replaceChildren();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        const entries = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
        const isAtEnd = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 40;
        timeline.append(...entries.map((entry) => timelineEntry(entry, calls, session)).filter(Boolean));
        if (isAtEnd) scrollTo(0, document.body.scrollHeight);
        if (entries.some((entry) => ["turn", "ended", "request", "decision"].includes(entry.kind))) onNews();
      }
    } catch {
      // The polling reports it.
    }
    await sleep(POLL_MS);
  }
}

function askForToken() {
  view.abort();
  const input = h("input", { type: "password", ariaLabel: "Token", placeholder: "Token", required: true, pattern: " *[!-~]+ *" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.token = input.value.trim();
    show();
  };
  const card = empty(sessionStorage.token ? "That token is not this server's" : "This console needs its token",
    "Open the address that ", h("code", {}, "harness serve"), " printed, or enter the token.");
  card.append(h("form.tools", { onsubmit }, input, h("button.primary", {}, "Open")));
  $("main").replaceChildren(card);
}

async function show() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("token")) {
    sessionStorage.token = place.get("token");
    history.replaceState(null, "", location.pathname);
  }
  view.abort();
  const { signal } = (view = new AbortController());
  const main = h("main");
  $("main").replaceWith(main);
  $("#to-inbox").ariaCurrent = place.has("inbox") ? "page" : null;
  $("#to-sessions").ariaCurrent = place.has("inbox") ? null : "page";
  const update = place.has("session") ? sessionView(main, place.get("session")) : (place.has("inbox") ? inboxView : sessionsView)(main);

  let running = Promise.resolve(), isQueued = false;
  refresh = () => { // one at a time, and at most one more in line
    if (isQueued) return running;
    isQueued = true;
    return (running = running.then(async () => {
      isQueued = false;
      if (signal.aborted) return;
      try {
        const inbox = await read("inbox");
        Object.assign($("#count"), { textContent: inbox.total.toLocaleString(), hidden: !inbox.total });
        document.title = inbox.total ? `(${inbox.total}) harness` : "harness";
        await update(inbox);
        $("#offline").hidden = true;
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 404) main.replaceChildren(empty("No such session", error.message));
        else Object.assign($("#offline"), { textContent: error.status ? error.message : "The server does not answer", hidden: false });
      }
    }));
  };
  while (!signal.aborted) {
    await refresh();
    await sleep(POLL_MS);
  }
}

addEventListener("hashchange", show);
show();
