// Drives the page of the Larch at LARCH_URL, which e2e/tests/cluster/web.rs has filled.
// CHROMIUM names the browser if it is not `chromium` on the PATH; LARCH_SCREENSHOT names a file to save.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, afterEach, test } from "node:test";

import { chromium } from "playwright-core";

const url = process.env.LARCH_URL ?? assert.fail("LARCH_URL is not set; run cargo check-web");
const onPath = (process.env.PATH ?? "").split(delimiter).map((directory) => join(directory, "chromium"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? onPath.find(existsSync) ?? assert.fail("install chromium, or set CHROMIUM"),
  args: ["--disable-gpu", "--disable-quic", "--disable-sync"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(`loaded ${request.url()}`));
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

/** @param {string} text */
const row = (text) => page.getByRole("row").filter({ hasText: text });
/** @param {string} name */
const follow = (name) => page.getByRole("link", { name, exact: true }).click();

test("the tree shows use against guarantee and max", async () => {
  await page.goto(url);
  assert.match(await row("vision").innerText(), /8 of 8 · 6 guaranteed · 3 pending/);
  assert.equal(await row("vision").locator(".fill").first().getAttribute("style"), "width: 100%;");
  await page.getByRole("heading", { name: "20 pods running · 4 waiting" }).waitFor();
});

test("five thousand queues are paged, folded and searched", async () => {
  await page.getByText("1 to 100 of 5007").waitFor();
  await page.getByRole("button", { name: "Next" }).click();
  await page.getByText("101 to 200 of 5007").waitFor();
  await page.getByRole("button", { name: "Previous" }).click();
  await page.getByRole("button", { name: "Children of root.tenants" }).click();
  await page.getByText("1 to 7 of 7").waitFor();
  if (process.env.LARCH_SCREENSHOT) await page.screenshot({ path: process.env.LARCH_SCREENSHOT });
  await page.getByRole("searchbox").fill("t4999");
  await row("root.tenants.t4999").waitFor();
});

test("a queue leads to its applications, and nodes are listed", async () => {
  await follow("Nodes");
  assert.match(await row("node-1").innerText(), /of 8/);
  await follow("Queues");
  await follow("etl");
  await page.getByText("1 to 1 of 1").waitFor();
  assert.match(await row("analytics-etl").innerText(), /Running\s+cpu 9, memory 18Gi/);
});

test("a waiting pod is explained", async () => {
  await follow("Waiting pods");
  await row("QuotaExceeded").first().getByRole("link").click();
  assert.match(await page.locator("dl").innerText(), /no room .* max of 8[^]*places it in root.research.vision/);
});

test("markup in a name stays text", async () => {
  await follow("Waiting pods");
  await follow("default/markup");
  assert.match(await page.locator("dl").innerText(), /<img src=x onerror=alert\(1\)>/);
  assert.equal(await page.locator("img").count(), 0);
});
