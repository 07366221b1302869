// The page reads whole without this. It adds zoom, pointing, filters, and links that open things.
"use strict";
document.documentElement.classList.add("has-script");

function openTarget(id) {
  const target = document.getElementById(id);
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  target?.querySelector(":scope > summary")?.focus({ preventScroll: true });
  target?.scrollIntoView();
}

function filter(input) {
  const wanted = input.value.trim().toLowerCase();
  const scope = input.closest("details, section");
  for (const row of scope.querySelectorAll(":scope > [data-filtered], :scope > div > table tr[data-filtered]")) {
    row.hidden = !(row.dataset.filtered || row.textContent).toLowerCase().includes(wanted);
  }
}

function tickStep(least, scale) {
  if (scale === "bytes") return 2 ** Math.max(0, Math.ceil(Math.log2(least)));
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
  return scale === "steps" ? Math.max(step, 1) : step;
}

function tickText(value, scale) {
  const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
  if (scale === "steps") return `step ${number(value)}`;
  if (value === 0) return "0";
  if (scale === "seconds") return value < 1 ? `${number(value * 1000)} ms` : `${number(value)} s`;
  const power = Math.min(Math.floor(Math.log2(value) / 10), 5);
  return `${number(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

// A box is [x, y, width, height, name, detail], on a square grid.
class Chart {
  static #made = new WeakMap();

  // Made on first use, so that a batch of hundreds of charts opens at once.
  static around(element) {
    const figure = element.closest(".chart");
    if (!Chart.#made.has(figure)) Chart.#made.set(figure, new Chart(figure));
    return Chart.#made.get(figure);
  }

  constructor(figure) {
    this.part = (selector) => figure.querySelector(selector);
    Object.assign(this, JSON.parse(this.part("script").textContent));
    this.chosen = -1;
  }

  zoom(doublings, around) {
    const view = this.part(".window");
    const middle = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    this.part(".sheet").style.width = `${100 * 2 ** doublings}%`;
    const box = this.boxes[this.chosen];
    const kept = around ?? (box ? (box[0] + box[2] / 2) / this.grid : middle);
    view.scrollLeft = kept * view.scrollWidth - view.clientWidth / 2;

    const step = tickStep(this.width / 5 / 2 ** doublings, this.scale);
    const length = Math.floor(this.width / step - 0.35) + 1;
    const ticks = Array.from({ length }, (_, index) => {
      const tick = document.createElement("span");
      tick.style.left = `${(100 * index * step) / this.width}%`;
      tick.textContent = tickText(index * step, this.scale);
      return tick;
    });
    this.part(".x").replaceChildren(...ticks);
  }

  zoomToFocus(around) {
    const slider = this.part("[type=range]");
    const stepsInView = this.part(".window").clientWidth / 4;
    slider.value = Math.log2(this.width / stepsInView);
    this.zoom(slider.valueAsNumber, around);
  }

  // The nearest box within a few pixels, since many are thinner than one.
  pointAt(event) {
    const plot = this.part(".plot").getBoundingClientRect();
    const [across, down] = [plot.width / this.grid, plot.height / this.grid];
    const [x, y] = [event.clientX - plot.left, event.clientY - plot.top];
    let [nearest, least] = [-1, 6];
    this.boxes.forEach(([left, top, width, height], index) => {
      const distance = Math.hypot(
        Math.max(left * across - x, 0, x - (left + width) * across),
        Math.max(top * down - y, 0, y - (top + height) * down),
      );
      if (distance < least) [nearest, least] = [index, distance];
    });
    if (nearest >= 0) this.choose(nearest);
  }

  press(event) {
    const last = this.boxes.length - 1;
    const moves = { ArrowRight: this.chosen + 1, ArrowLeft: this.chosen - 1, Home: 0, End: last };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.choose(Math.max(0, Math.min(moves[event.key], last)));
    this.part(".chosen").scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  choose(index) {
    if (index === this.chosen) return;
    this.chosen = index;
    const box = this.boxes[index];
    const outline = this.part(".chosen");
    ["left", "top", "width", "height"].forEach((side, at) => {
      outline.style[side] = `${(100 * box[at]) / this.grid}%`;
    });
    outline.hidden = false;
    this.part("figcaption code").textContent = box[4];
    this.part("figcaption span").textContent = box[5];
  }
}

function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

on("pointermove", ".plot", (plot, event) => Chart.around(plot).pointAt(event));
on("pointerdown", ".plot", (plot, event) => Chart.around(plot).pointAt(event));
on("keydown", ".window", (view, event) => Chart.around(view).press(event));
on("input", "[type=range]", (slider) => Chart.around(slider).zoom(slider.valueAsNumber));
on("input", "[type=search]", filter);
// After the browser has followed the link, which takes the focus away.
on("click", "a[href^='#']", (link) => setTimeout(openTarget, 0, link.hash.slice(1)));
const sightings = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    sightings.unobserve(target);
    Chart.around(target).zoomToFocus(Number(target.dataset.focus));
  }
}, { rootMargin: "100%" });
document.querySelectorAll("[data-focus]:has([type=range])").forEach((chart) => sightings.observe(chart));

openTarget(location.hash.slice(1));
