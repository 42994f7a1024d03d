"use strict";
// The page is whole without this. It shows the list's steps one by one, and adds no text of its own
// but the step's number.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [back, next, place, now] = ["back", "next", "place", "now"].map((id) => document.getElementById(id));
const tabs = all(".acts button");
const diagrams = all(".diagram");
const steps = all(".words ol").flatMap((list, act) => {
  const rows = all(".row", diagrams[act]);
  return all("li", list).map((item, number) => ({ act, item, number, row: rows[number], of: rows.length }));
});
let current = 0;

function show(index) {
  current = Math.max(0, Math.min(index, steps.length - 1));
  const { act, item, number, of } = steps[current];
  diagrams.forEach((diagram, each) => (diagram.hidden = each !== act));
  tabs.forEach((tab, each) => tab.setAttribute("aria-current", each === act));
  steps.forEach(({ row }, each) => {
    row.classList.toggle("current", each === current);
    row.classList.toggle("later", each > current);
  });
  place.textContent = `Step ${number + 1} of ${of}`;
  const where = document.createElement("span");
  where.className = "spoken";
  where.textContent = `${diagrams[act].querySelector("h2").textContent}, step ${number + 1}. `;
  now.replaceChildren(where, ...item.cloneNode(true).childNodes);
  // A button that is really disabled would drop the focus.
  back.setAttribute("aria-disabled", current === 0);
  next.setAttribute("aria-disabled", current === steps.length - 1);
}

function go(index) {
  show(index);
  // On a narrow screen the panel lies over the foot of the diagram.
  const panel = now.parentElement;
  const { row } = steps[current];
  const covers = getComputedStyle(panel).bottom === "0px";
  row.style.scrollMarginBottom = `${covers ? panel.offsetHeight + 12 : 12}px`;
  row.scrollIntoView({ block: "nearest" });
}

back.addEventListener("click", () => go(current - 1));
next.addEventListener("click", () => go(current + 1));
tabs.forEach((tab, act) => tab.addEventListener("click", () => go(steps.findIndex((step) => step.act === act))));
steps.forEach(({ row }, index) => row.addEventListener("click", () => go(index)));
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!by || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(current + by);
});

document.body.classList.add("stepping");
all(".acts, .panel").forEach((part) => (part.hidden = false));
document.querySelector(".words").open = false;
show(0);
