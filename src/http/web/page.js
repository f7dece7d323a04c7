// Larch's web page. Every node is made with createElement and text nodes, so a name is never markup.

/**
 * @typedef {{name: string, used: string, guaranteed?: string, max?: string, pending?: string,
 *   usedShare: number, guaranteedShare: number}} Use
 * @typedef {{path: string, type: string, origin: string, phase: string, resources: Use[],
 *   runningPods: number, waitingPods: number, history: number[], warnings?: string[]}} Queue
 * @typedef {{time: string, runningPods: number, waitingPods: number}} Moment
 * @typedef {Record<string, string>} Quantities
 * @typedef {{namespace: string, name: string, user: string, queue: string?, state: string,
 *   allocated: Quantities, pending: Quantities}} Application
 * @typedef {{name: string, partition: string?, cordoned: boolean, resources: Use[]}} ClusterNode
 * @typedef {{namespace: string, name: string, queue: string?, requestedAt: string, reason: string?,
 *   message: string?}} WaitingPod
 * @typedef {{state: string, node: string?, application: string?, user: string?, request: Quantities,
 *   queue: string?, rules: {outcome: string}[], placeInLine: number?, lineLength: number?,
 *   message: string?, remedy: string?}} Why
 * @typedef {Node | string} Child
 */

const PAGE_SIZE = 100;
const REFRESH_MS = 5000;

const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const errorLine = /** @type {HTMLElement} */ (document.getElementById("error"));
const view = /** @type {HTMLElement} */ (document.getElementById("view"));

/** The paths of the queues whose children are hidden. @type {Set<string>} */
const folded = new Set();
let offset = 0;
/** Counts refreshes, so that a slow answer never replaces a newer one. */
let latest = 0;
let timer = 0;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @param {string} text @param {string} className */
const span = (text, className = "") => element("span", { className }, text);

/** @param {string} text @param {string[]} route */
const link = (text, ...route) => element("a", { href: `#${route.map(encodeURIComponent).join("/")}` }, text);

/** @param {Quantities} quantities */
const amounts = (quantities) =>
  Object.entries(quantities)
    .map((entry) => entry.join(" "))
    .join(", ");

/** @param {string} path */
async function load(path) {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(40_000) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.message);
  return body;
}

/** @param {string} id @param {string} text @param {() => void} change */
function button(id, text, change) {
  const onclick = () => {
    change();
    void refresh();
  };
  return element("button", { id, type: "button", onclick }, text);
}

/** One page of a table. @param {string[]} headings @param {Child[][]} rows @param {number} total */
function table(headings, rows, total) {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const range = rows.length ? `${offset + 1} to ${offset + rows.length} of ${total}` : "Nothing to show";
  const footer = element("footer", {}, span(range, "muted"));
  if (offset > 0) footer.append(button("previous", "Previous", () => (offset = Math.max(0, offset - PAGE_SIZE))));
  if (offset + PAGE_SIZE < total) footer.append(button("next", "Next", () => (offset += PAGE_SIZE)));
  const content = element("table", {}, element("thead", {}, head), element("tbody", {}, ...body));
  return element("section", {}, content, footer);
}

/**
 * A table that the server filters and pages.
 * @template Item
 * @param {string} path @param {string[]} headings @param {(item: Item) => Child[]} row
 */
async function listing(path, headings, row) {
  const query = new URLSearchParams({ search: search.value.trim(), offset: `${offset}`, limit: `${PAGE_SIZE}` });
  /** @type {{total: number, items: Item[]}} */
  const page = await load(`${path}?${query}`);
  return [table(headings, page.items.map(row), page.total)];
}

/** Lines on one scale, by their class names. @param {string} label @param {Record<string, number[]>} series */
function chart(label, series) {
  const namespace = "http://www.w3.org/2000/svg";
  const top = Math.max(1, ...Object.values(series).flat());
  const svg = document.createElementNS(namespace, "svg");
  const attributes = { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
  for (const [className, values] of Object.entries(series)) {
    const points = values.length > 1 ? values : [...values, ...values];
    const line = document.createElementNS(namespace, "polyline");
    line.setAttribute("class", className);
    line.setAttribute("points", points.map((value, at) => `${at / (points.length - 1)},${1 - value / top}`).join(" "));
    svg.append(line);
  }
  return svg;
}

/** @param {Use[]} resources */
function bars(resources) {
  const rows = resources.map((use) => {
    const fill = element("div", { className: "fill" });
    fill.style.width = `${use.usedShare * 100}%`;
    const bar = element("div", { className: "bar" }, fill);
    const figures = element("span", {}, use.max ? `${use.used} of ${use.max}` : use.used);
    if (use.guaranteed) {
      const mark = element("div", { className: "mark" });
      mark.style.left = `${use.guaranteedShare * 100}%`;
      bar.append(mark);
      figures.append(span(` · ${use.guaranteed} guaranteed`, "muted"));
    }
    if (use.pending) figures.append(span(` · ${use.pending} pending`, "waiting"));
    return element("div", { className: "use" }, span(use.name, "muted"), bar, figures);
  });
  return element("div", {}, ...rows);
}

/** @param {Queue} queue @param {boolean} flat */
function queueName(queue, flat) {
  const segments = queue.path.split(".");
  let toggle = /** @type {HTMLElement} */ (span(""));
  if (queue.type === "Parent" && !flat) {
    const open = !folded.has(queue.path);
    toggle = button(`fold ${queue.path}`, open ? "▾" : "▸", () => folded.delete(queue.path) || folded.add(queue.path));
    Object.assign(toggle, { ariaExpanded: `${open}`, ariaLabel: `Children of ${queue.path}` });
  }
  const notes = [queue.origin, queue.phase].filter((note) => ["Dynamic", "Closed", "Draining"].includes(note));
  const name = link(flat ? queue.path : segments[segments.length - 1], "applications", queue.path);
  const cell = element("div", { className: "name" }, toggle, name, span(notes.join(", ").toLowerCase(), "muted"));
  cell.style.paddingLeft = flat ? "0" : `${(segments.length - 1) * 20}px`;
  const warnings = (queue.warnings ?? []).map((text) => element("div", { className: "waiting" }, text));
  return element("div", {}, cell, ...warnings);
}

/** @param {string} path @returns {boolean} */
function isHidden(path) {
  const parent = path.slice(0, Math.max(0, path.lastIndexOf(".")));
  return parent !== "" && (folded.has(parent) || isHidden(parent));
}

async function queuesView() {
  /** @type {[Queue[], Moment[]]} */
  const [queues, history] = await Promise.all([load("queues"), load("history")]);
  const text = search.value.trim().toLowerCase();
  const shown = queues.filter((queue) => (text ? queue.path.includes(text) : !isHidden(queue.path)));
  const rows = shown
    .slice(offset, offset + PAGE_SIZE)
    .map((queue) => [
      queueName(queue, text !== ""),
      bars(queue.resources),
      `${queue.runningPods}`,
      queue.waitingPods ? link(`${queue.waitingPods}`, "waiting", queue.path) : "0",
      chart("Running pods", { running: [...queue.history, queue.runningPods] }),
    ]);
  const now = history[history.length - 1];
  const heading = element(
    "h2",
    {},
    span(`${now.runningPods} pods running`, "running"),
    " · ",
    span(`${now.waitingPods} waiting`, "waiting"),
    span(` · since ${new Date(history[0].time).toLocaleTimeString()}`, "muted"),
  );
  const lines = chart("Running and waiting pods", {
    running: history.map((moment) => moment.runningPods),
    waiting: history.map((moment) => moment.waitingPods),
  });
  const headings = ["Queue", "Use against guarantee and max", "Running", "Waiting", "Last 10 minutes"];
  return [element("section", {}, heading, lines), table(headings, rows, shown.length)];
}

/** @param {string} namespace @param {string} name */
async function whyView(namespace, name) {
  /** @type {{items: Why[]}} */
  const page = await load(`why/${encodeURIComponent(namespace)}/pod/${encodeURIComponent(name)}`);
  const why = page.items[0];
  const facts = {
    State: why.node ? `${why.state} on node ${why.node}` : why.state,
    "In the way": why.message,
    "To run": why.remedy,
    "Place in line": why.placeInLine && `${why.placeInLine} of ${why.lineLength}`,
    Queue: why.queue,
    Placement: why.rules.map((rule) => rule.outcome).join("\n"),
    Application: why.application,
    User: why.user,
    Requests: amounts(why.request),
  };
  const entries = Object.entries(facts).flatMap(([label, text]) =>
    text ? [element("dt", {}, label), element("dd", {}, text)] : [],
  );
  return [element("section", {}, element("h2", {}, `Pod ${namespace}/${name}`), element("dl", {}, ...entries))];
}

/** @type {Map<string, (...route: string[]) => Promise<HTMLElement[]>>} */
const views = new Map(
  Object.entries({
    queues: queuesView,
    why: whyView,
    applications: () =>
      listing(
        "applications",
        ["Namespace", "Application", "User", "Queue", "State", "Holds", "Waits for"],
        (/** @type {Application} */ app) => [
          app.namespace,
          app.name,
          app.user,
          app.queue ?? "",
          app.state,
          amounts(app.allocated),
          amounts(app.pending),
        ],
      ),
    waiting: () =>
      listing("waiting", ["Pod", "Queue", "Since", "Reason", "Message"], (/** @type {WaitingPod} */ pod) => [
        link(`${pod.namespace}/${pod.name}`, "why", pod.namespace, pod.name),
        pod.queue ?? "",
        new Date(pod.requestedAt).toLocaleString(),
        span(pod.reason ?? "", "waiting"),
        pod.message ?? "",
      ]),
    nodes: () =>
      listing("nodes", ["Node", "Partition", "Use"], (/** @type {ClusterNode} */ node) => [
        node.cordoned ? `${node.name} (cordoned)` : node.name,
        node.partition ?? "none",
        bars(node.resources),
      ]),
  }),
);

/** The view's name, and its arguments. */
function route() {
  const [name, ...rest] = location.hash.slice(1).split("/");
  try {
    if (views.has(name)) return [name, ...rest.map(decodeURIComponent)];
  } catch {
    // A mistyped address opens the first view.
  }
  return ["queues"];
}

async function refresh() {
  const own = ++latest;
  clearTimeout(timer);
  const [name, ...rest] = route();
  try {
    const content = (await views.get(name)?.(...rest)) ?? [];
    if (own !== latest) return;
    const focused = document.activeElement?.id ?? "";
    view.replaceChildren(...content);
    if (focused) document.getElementById(focused)?.focus();
    errorLine.hidden = true;
  } catch (error) {
    if (own !== latest) return;
    errorLine.textContent = `Cannot refresh this view: ${error instanceof Error ? error.message : error}`;
    errorLine.hidden = false;
  }
  timer = setTimeout(refreshIfRead, REFRESH_MS);
}

/** A hidden tab costs the server nothing, and text that is being selected or tabbed through stays put. */
function refreshIfRead() {
  const inUse = getSelection()?.type === "Range" || view.querySelector("a:focus-visible");
  if (document.hidden || inUse) timer = setTimeout(refreshIfRead, REFRESH_MS);
  else void refresh();
}

function navigate() {
  const [name, filter = ""] = route();
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === `#${name}` ? "page" : null;
  }
  search.hidden = name === "why";
  search.value = filter;
  offset = 0;
  view.replaceChildren();
  void refresh();
}

search.addEventListener("input", () => {
  offset = 0;
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
addEventListener("hashchange", navigate);
navigate();
