// The pieces of the page. Every string becomes a text node, so nothing from a model or a tool is ever markup.

export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), attributes);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const TONES = { failed: "bad", waiting: "warn", stopped: "warn", interrupted: "warn", running: "live" };
const MARKS = { done: "☑", in_progress: "▸", dropped: "✗" };

export const toneOf = (status) => TONES[status] ?? "plain";
export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text);
export const linkTo = (session) => `#${new URLSearchParams({ session })}`;
export const empty = (title, ...hint) => h("div.card.empty", {}, h("b", {}, title), h("p", {}, ...hint));
const json = (value) => h("pre", {}, JSON.stringify(value, null, 2));

function diff(text) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  const lines = text.replace(/\n$/, "").split("\n");
  const block = h("pre.diff");
  lines.forEach((line, at) => block.append(h(`span${at < 2 ? ".hunk" : (kinds[line[0]] ?? "")}`, {}, line)));
  return block;
}

export function sessionRow(row) {
  const when = new Date(row.updated * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return h("a.row", { href: linkTo(row.session) },
    h("span", {}, badge(row.status, toneOf(row.status))),
    h("span.summary", {}, row.task || "No task yet"),
    h("code.summary", {}, row.session),
    h("small", {}, when));
}

export function outcome(name, session, buttons) {
  const { status, verified } = session;
  const [title, tone, seal] = {
    completed: verified ? ["Completed and verified", "good", "✓"] : ["Completed, not verified", "warn", "○"],
    waiting: ["Waiting for a decision", "warn", "?"],
    running: ["Running", "live", "…"],
    failed: ["Failed", "bad", "✗"],
    new: ["Not started", "plain", "…"],
  }[status] ?? [status[0].toUpperCase() + status.slice(1), "warn", "!"];
  const prose = (text) => text && h("div.prose", {}, text);
  const facts = {
    Task: prose(session.task),
    "Part of": session.parent && h("a", { href: linkTo(session.parent) }, session.parent),
    Answer: prose(session.answer),
    Cause: prose(session.error),
    "Not accepted": prose(session.unverified_answer),
    "Cannot go on": prose(session.problem),
    Changes: prose(session.changes.map((change) => `${change.path} (${change.kind})`).join("\n")),
  };
  const figures = [
    ["failed", "stopped"].includes(status) && session.reason?.replaceAll("_", " "),
    `${session.steps} ${session.steps === 1 ? "step" : "steps"}`,
    session.tokens && `${session.tokens.toLocaleString()} tokens`,
    session.cost && `$${session.cost.toFixed(4)}`,
  ];
  return h("section.card", {},
    h(`div.verdict.${tone}`, {},
      h("span.seal", { ariaHidden: "true" }, seal),
      h("div", {}, h("h1", {}, title), h("small", {}, [name, ...figures].filter(Boolean).join(" · "))),
      h("div.actions", {}, buttons)),
    h("dl.outcome", {}, Object.entries(facts).flatMap(([key, value]) => value ? [h("dt", {}, key), h("dd", {}, value)] : [])));
}

// A line of the timeline, or nothing. `calls` holds the lines of calls, to which their results and diffs are added.
export function timelineEntry(entry, calls, root) {
  const key = `${entry.session} ${entry.call}`;
  const line = (kind, title, summary, mark, body, open = false) =>
    h(`details.entry.${kind}${entry.session === root ? "" : ".of-child"}`, { open },
      h("summary.line", {}, h("span.title", {}, title), h("span.summary", {}, summary), h("span.mark", {}, mark)),
      h("div.body", {}, body));
  const prose = () => h("div.prose", {}, entry.text || entry.summary);
  const status = badge(entry.status, entry.tone);
  switch (entry.kind) {
    case "call": {
      const subject = [entry.arguments.path, ...Object.values(entry.arguments)].find((each) => typeof each === "string");
      return calls.set(key, line("tool", entry.tool, subject?.slice(0, 300), null, json(entry.arguments))).get(key);
    }
    case "result":
      calls.get(key)?.querySelector(".mark").replaceChildren(status);
      calls.get(key)?.querySelector(".body").append(h("pre", {}, entry.text));
      calls.delete(key);
      return null;
    case "diff":
      return line("change", "Change", entry.path, status, diff(entry.text), true);
    case "verdict":
      if (!entry.is_news && entry.tone !== "bad") return null;
      return line("rule", "Rule", entry.text.slice(0, 300), status, h("pre", {}, entry.text), entry.tone === "bad");
    case "turn":
      return line("turn", entry.status === "started" ? "Task" : "Resumed", entry.text.slice(0, 300), null, prose());
    case "ended":
      return line("turn", entry.status === "waiting" ? "Paused" : "Ended", entry.summary, status, prose());
    case "reply":
      return entry.text && line("model", "Model", entry.summary, null, prose());
    case "request":
      return line("wait", "Asked", entry.summary, null, prose());
    case "decision":
      return line("wait", "Decided", entry.text, status, prose());
    case "child":
      return line("agent", "Child", entry.summary, status, [h("a", { href: linkTo(entry.child) }, entry.child), prose()]);
    case "todos":
    case "plan": {
      const items = entry.items.map((item) => `${MARKS[item.status] ?? "☐"} ${item.title}`).join("\n");
      return line("agent", entry.kind === "plan" ? "Plan" : "Todos", entry.summary, null, h("div.prose", {}, items), true);
    }
    default:
      return entry.is_news && line("note", entry.label[0].toUpperCase() + entry.label.slice(1), entry.summary, null, prose());
  }
}

const CHOICES = [
  ["Approve", { choice: "approve" }],
  ["Retry", { choice: "retry" }],
  ["Deny", { choice: "deny" }],
  ["Skip", { choice: "skip" }],
  ["Always this call", { choice: "always" }],
  ["Always this tool", { choice: "always", covers: "tool" }],
  ["Stop the run", { choice: "abort" }],
];

// `act` sends a choice. A card shows all that its decision covers, with nothing cut or scrolled out of sight.
function card(item, mark, title, body, note, choices, act) {
  const buttons = choices.map(([label, choice], at) =>
    button(label, () => (!note.required || at > 0 || note.reportValidity()) && act({ id: item.id, note: note.value, ...choice }), at === 0));
  return h("section.card.request", {},
    h("div.head", {}, mark, h("b", {}, title), h("a", { href: linkTo(item.session) }, item.session)),
    body, note, h("div.actions", {}, buttons));
}

export function requestCard(request, act) {
  const isQuestion = request.kind === "question";
  const hint = isQuestion ? "Your answer" : "A note for the agent (optional)";
  const note = h("textarea", { rows: isQuestion ? 2 : 1, placeholder: hint, ariaLabel: hint, required: isQuestion });
  const { preview } = request;
  const isDiff = /^--- .*\n\+\+\+ /.test(preview);
  const hasCall = request.tool && !isQuestion;
  const body = [
    h("p.prose", {}, request.message),
    preview ? (isDiff ? diff(preview) : h("pre", {}, preview)) : hasCall && json(request.arguments),
    preview && hasCall && h("details.more", {}, h("summary", {}, "Arguments"), json(request.arguments)),
    request.caution && h("p.caution", {}, request.caution),
    h("small", { title: request.workspace ?? "" }, [
      request.workspace && `In the folder ${request.workspace.split(/[\\/]/).pop()}`,
      request.asker !== request.session && `Asked by ${request.asker}`,
      request.deadline && `Open until ${new Date(request.deadline * 1000).toLocaleString()}`,
    ].filter(Boolean).join(" · ")),
  ];
  const offered = CHOICES.filter(([, { choice }]) => request.choices.includes(choice));
  const choices = offered.map(([label, choice]) => [isQuestion && label === "Approve" ? "Answer" : label, choice]);
  return card(request, badge(request.kind, "warn"), hasCall && request.tool, body, note, choices, act);
}

export function letterCard(letter, act) {
  const isUnknown = letter.outcome === "unknown";
  const hint = "Why it is closed (optional)";
  const body = [
    h("p.prose", {}, letter.error),
    json(letter.arguments),
    isUnknown && h("p.caution", {}, "This call may have had its effect. Check that before you run it again."),
  ];
  const choices = [["Close", { choice: "close" }], ["Run it again", { choice: "retry" }]];
  const mark = badge(`dead letter: ${letter.outcome}`, "bad");
  return card(letter, mark, letter.tool, body, h("textarea", { rows: 1, placeholder: hint, ariaLabel: hint }), choices, act);
}

export function button(label, act, isPrimary = false) {
  const element = h(isPrimary ? "button.primary" : "button", { type: "button" }, label);
  element.onclick = async (event) => {
    if (event.detail > 1) return; // the second half of a double click could land on the next card
    element.disabled = true;
    try { await act(); } finally { element.disabled = false; }
  };
  return element;
}
