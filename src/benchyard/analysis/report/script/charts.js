// Keeping all the charts of the page in step with the slice and with the window's width.

import { slicedChart } from "./chart_slice.js";
import { overlaidRuns, showCurves } from "./curves.js";
import { byId, element, showError } from "./dom.js";
import { clearChart, drawChart } from "./drawing.js";
import { overviewChart } from "./overviews.js";
import { onSliceChange } from "./slice.js";

const RESIZE_PAUSE_MS = 200;

export class Charts {
  // `openRun` is called with a run's row when its mark is clicked.
  constructor(data, openRun) {
    this.data = data;
    this.openRun = openRun;
    this.boxes = [...document.querySelectorAll("[data-chart]")];
    for (const box of this.boxes) box.before(element("p", { className: "unsliced" }));
    this.round = 0; // counts the requests to draw, so that an older one can stop
    this.drawing = Promise.resolve();
    onSliceChange(() => {
      // Until a chart has been drawn again it is faded, since it is of another slice.
      for (const box of document.querySelectorAll("main .chart")) box.classList.add("outdated");
      this.redraw();
    });
    this.redrawOnResize();
  }

  redrawOnResize() {
    let timer = 0;
    let width = document.body.clientWidth;
    addEventListener("resize", () => {
      clearTimeout(timer);
      timer = setTimeout(() => {
        if (document.body.clientWidth !== width) this.redraw(); // a phone's height changes as it scrolls
        width = document.body.clientWidth;
      }, RESIZE_PAUSE_MS);
    });
  }

  redraw() {
    const round = ++this.round;
    document.querySelector("main").ariaBusy = "true";
    this.drawing = this.drawing.then(() => this.drawAll(round)).catch(showError);
  }

  async drawAll(round) {
    if (round !== this.round) return;
    // All are shown or hidden first, as that changes the widths of the others.
    const specs = new Map(this.boxes.map((box) => [box, this.prepare(box)]));
    const isInView = (box) => box.getBoundingClientRect().bottom > 0 && box.getBoundingClientRect().top < innerHeight;
    const shown = this.boxes.filter((box) => specs.get(box));
    for (const box of new Set([...shown.filter(isInView), ...shown])) {
      await this.draw(box, specs.get(box)).catch(showError);
      performance.mark("chart");
      await new Promise((resume) => setTimeout(resume)); // so that the page answers meanwhile
      if (round !== this.round) return;
      box.classList.remove("outdated");
    }
    if (this.data.monitors) await showCurves(byId("curves"), this.data, overlaidRuns(this.data), { onlyMain: true });
    if (round !== this.round) return;
    document.querySelector("main").ariaBusy = "false";
    performance.mark("ready");
  }

  // Returns the specification to draw, if the slice leaves anything of the chart.
  prepare(box) {
    const chart = this.data.charts[box.dataset.chart];
    const { spec, note } = chart.overview ? overviewChart(chart.overview, this.data.tables) : slicedChart(chart);
    box.previousElementSibling.textContent = note;
    box.closest("figure").hidden = !spec;
    if (!spec) clearChart(box);
    return spec;
  }

  async draw(box, spec) {
    const view = await drawChart(box, spec, this.data.theme);
    view.addEventListener("click", (_, item) => {
      if (item?.datum?.run !== undefined && box.closest("#runs")) this.openRun(item.datum.run);
    });
  }
}
