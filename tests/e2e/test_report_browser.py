"""The report in real Chromium, used as a reader would. The tests share one browser and a few reports."""

import csv
import os
import re
import statistics
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from selenium.webdriver import ActionChains, Keys
from support import browser
from support.bench import BENCHYARD, wait_for
from support.invented import grid, results

from benchyard.analysis.report.page import report

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
HOSTILE = "</script><img src=x onerror=window.hit=1>"
FORMULA = '=HYPERLINK("x"),1'
MODELS = [f"resnet50-imagenet-pretrained-{kind}-batchnorm" for kind in ("fp32", "fp16", "int8", "bf16")]
LAYOUTS = ["row major", "column major", "tiled"]
ALGOS = ["quick", "quicker", FORMULA]
SIZES = [100, 200, 300, 400]
CAMPAIGN = f"""
params: {{image: ['{HOSTILE}', constructor]}}
repeat: 2
run: |
  echo "out of ${{{{ run.repeat }}}}"
  until grep -qs xxxx "${{{{ run.dir }}}}/calls"; do sleep 0.02; done
  echo '<svg/>' > "${{{{ run.dir }}}}/flame #1%.svg"
  [ ${{{{ run.repeat }}}} = 1 ] && exit
  {{ seq 500; echo "a.c:3: error:" ${{{{ image }}}}; seq 500; }} >&2
  exit 1
monitors: [{{level: {{run: 'printf x >>"$BENCHYARD_RUN_DIR/calls"; echo $$', every: 50ms}}}}]
"""


def latency_s(model, layout, algo, size):
    """From 0.1 ms to 12 ms, and different at each point."""
    return size * (1 + 9 * LAYOUTS.index(layout) + 3 * ALGOS.index(algo) + MODELS.index(model) / 2) / 1e6


POINTS = grid(model=MODELS, layout=LAYOUTS, algo=ALGOS, size=SIZES)


@pytest.fixture(scope="module")
def driver():
    if not browser.is_installed():
        (pytest.fail if os.environ.get("BENCHYARD_TEST_BROWSER") else pytest.skip)(browser.MISSING)
    with browser.chromium() as driver:
        yield driver


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """144 points, whose one chart has nine panels."""
    path = tmp_path_factory.mktemp("sweep") / "report.html"
    view = results(POINTS, latency_s)
    for _, run in view.journal_state.known_runs():
        del run.last.metrics["wall_s"]
    path.write_text(report(view))
    return path


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """The report of a campaign that was run, written to another folder than its results."""
    folder = tmp_path_factory.mktemp("real")
    (folder / "c.yaml").write_text(CAMPAIGN)
    (folder / "sent" / "out").mkdir(parents=True)
    assert subprocess.run([*BENCHYARD, "run", "-j", "4"], cwd=folder, capture_output=True).returncode == 1
    subprocess.run([*BENCHYARD, "report", "-o", "sent/out/c.html"], cwd=folder, check=True, capture_output=True)
    return folder / "sent" / "out" / "c.html"


@pytest.fixture
def show(driver):
    """Whatever a test does with a page, it must ask for nothing but itself, and meet no error."""
    shown = []

    def show(path, fragment="", **screen):
        browser.emulate(driver, **screen)
        browser.load(driver, path, fragment)
        shown.append(path.as_uri())
        assert count(driver, "main .chart svg") == count(driver, "main figure:not([hidden])") > 0

    yield show
    assert {url.partition("#")[0] for url in browser.requests(driver)} <= set(shown)
    assert browser.complaints(driver) == []


def count(driver, selector):
    return driver.execute_script("return document.querySelectorAll(arguments[0]).length", selector)


def texts(driver, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.textContent)"
    return driver.execute_script(script, selector)


def find(driver, selector):
    found = driver.find_element("css selector", selector)
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
    return found


def rows(driver, section):
    cells = "[...row.cells].map((cell) => cell.textContent)"
    return driver.execute_script(f"return [...document.querySelectorAll('{section} tbody tr')].map((row) => {cells})")


def row_count(driver, section):
    return int(texts(driver, f"{section} .count")[0].split()[-2].replace(",", ""))


def set_filter(driver, section, text):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
    driver.execute_script(script, driver.find_element("css selector", f"{section} .tools input"), text)


def choose(driver, name, *values):
    find(driver, f".control[data-name={name}]").click()
    for box in driver.find_elements("css selector", ".choices:popover-open [type=checkbox]"):
        if box.get_attribute("value") in values:
            box.click()
    ActionChains(driver).send_keys(Keys.ESCAPE).perform()
    browser.wait_for_charts(driver)


def tips(driver, selector):
    """The tooltips of a chart's marks."""
    script = "return [...document.querySelectorAll(arguments[0])].map((mark) => mark.__data__.datum.tip)"
    return driver.execute_script(script, selector)


def point_count(condition):
    return sum(condition(time=latency_s(**point), **point) for point in POINTS)


def test_a_filter_gives_the_right_rows_or_a_hint(driver, show, sweep):
    show(sweep)
    understood = {
        'layout="row major"': 48,
        "layout=row major": 48,
        "layout!=row major": 96,
        "layout != 'row major' and size>=300": 48,
        "layout=row major fp16": 12,
        'algo == "quick"': 48,
        "ALGO=Quick or size=100": 72,
        "quick": 96,
        "time<1ms": point_count(lambda time, **_: time < 0.999e-3),
        "time <= 500 us size=100": point_count(lambda time, size, **_: time < 0.501e-3 and size == 100),
        "time>0.004s": point_count(lambda time, **_: time > 4.001e-3),
        "time>4": point_count(lambda time, **_: time > 4.001e-3),
    }
    for text, expected in understood.items():
        set_filter(driver, "#results", text)
        assert (text, row_count(driver, "#results"), texts(driver, "#results .hint")) == (text, expected, [""])
    hints = {
        "layuot=tiled": "There is no column called layuot. Did you mean layout?",
        "layout=rows": "No layout is rows. Its values are: row major, column major, tiled.",
        "time<1MB": "time is in ms, so it cannot be compared with 1MB.",
        "time<fast": "time has numbers, and fast is not one.",
        "size=>100": "=> is not one of",
        "size<": "A value must follow size<.",
    }
    for text, hint in hints.items():
        set_filter(driver, "#results", text)
        assert row_count(driver, "#results") == 0 and hint in find(driver, "#results .hint").text


def test_the_controls_drive_charts_and_tables_and_live_in_the_address(driver, show, sweep):
    show(sweep)
    assert [text.removesuffix("all") for text in texts(driver, ".control")] == ["model", "layout", "algo", "size"]
    assert driver.find_element("id", "controls").rect["y"] < 200
    assert not driver.find_element("css selector", "#answer [data-whole]").is_displayed()
    choose(driver, "layout", "row major", "tiled")
    choose(driver, "algo", FORMULA)
    find(driver, "#runs .tools input").send_keys("repeat=2")
    find(driver, "nav a[href='#runs']").click()

    def check_the_slice():
        assert texts(driver, "#slice-count") == ["32 of 144 points"]
        assert (row_count(driver, "#results"), row_count(driver, "#runs")) == (32, 32)
        drawn = tips(driver, "#results .mark-symbol.role-mark path")
        assert len(drawn) == 32 and all("HYPERLINK" in tip and "column major" not in tip for tip in drawn)
        assert count(driver, "#runs .mark-rect.role-mark path") == 96
        assert "about all points" in find(driver, "#answer [data-whole]").text

    check_the_slice()
    driver.refresh()
    browser.wait_for_charts(driver)
    check_the_slice()
    find(driver, "#show-all").click()
    assert row_count(driver, "#results") == 144 and "layout" not in driver.current_url


def test_the_shown_rows_are_downloaded_and_no_text_becomes_a_formula(driver, show, sweep, tmp_path):
    show(sweep, f"#layout=tiled&size=100&size=200&nothing={HOSTILE}")
    assert HOSTILE in find(driver, "#address-problem").text and not count(driver, "img")
    driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    set_filter(driver, "#results", "model!=" + MODELS[0] + " or size=100")
    for _ in range(2):
        find(driver, "#results th.number [role=button]").click()
    find(driver, "#results .download").click()
    path = tmp_path / "c-results.csv"
    wait_for(lambda: path.exists() and path.stat().st_size)
    records = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert len(records) == 21 and {record["algo"] for record in records} == {"quick", "quicker", f"'{FORMULA}"}
    slowest = latency_s(MODELS[-1], "tiled", FORMULA, 200) * 1000
    figures = [float(records[0][name]) for name in ("time low (ms)", "time (ms)", "time high (ms)")]
    assert figures == pytest.approx([0.99 * slowest, slowest, 1.01 * slowest])


def test_a_printout_has_whole_numbers_headings_on_each_page_and_the_filter(driver, show, sweep):
    show(sweep, "#size=200&size=400", is_dark=True)
    set_filter(driver, "#results", "layout!=row major")
    pages = browser.printed_pages(driver)
    text = "".join(pages)
    assert "Only some points are shown: size is 200 or 400." in pages[0]
    assert "48 rows. Chosen: size is 200 or 400. Filter: layout!=row major." in text
    assert len(re.findall(r"\b[24]00 +3 of 3 +\d+\.\d+\n", text)) == 48
    assert "The first 200 of 216 rows." in text
    with_rows = [page for page in pages if re.search(r"3 of 3|\d +passed +\d", page)]
    assert len(with_rows) > 3 and all(re.search(r"model +layout +algo +size .*time", page) for page in with_rows)


def test_a_phone_keeps_parameters_beside_metrics_and_charts_readable_in_the_dark(driver, show, sweep):
    show(sweep, "#algo=quick", is_phone=True, is_dark=True)
    assert driver.execute_script("return document.documentElement.scrollWidth") == 390
    choose(driver, "layout", "tiled")
    assert row_count(driver, "#results") == 16
    for scroll_px in (0, 1000):
        driver.execute_script("document.querySelector('#results .scroll').scrollLeft = arguments[0]", scroll_px)
        point, metric = (find(driver, f"#results td{kind}") for kind in (".point", ".number"))
        assert "fp32" in point.text and "size=100" in point.text and 0 < point.rect["x"] < 30
        assert metric.rect["x"] + metric.rect["width"] <= 390

    measures = driver.execute_script("""
        return [...document.querySelectorAll('.chart text')].map((text) => {
            const style = getComputedStyle(text);
            const matrix = text.getScreenCTM();
            const box = text.getBoundingClientRect();
            return [parseFloat(style.fontSize) * Math.hypot(matrix.a, matrix.b), box.left, box.right, style.fill];
        })""")
    assert measures and all(size_px >= 10.9 and 0 <= left <= right <= 390 for size_px, left, right, _ in measures)
    background = driver.execute_script("return getComputedStyle(document.querySelector('figure')).backgroundColor")
    assert brightness(background) < 50 and all(brightness(colour) > 150 for *_, colour in measures)
    legend = texts(driver, "#results .role-legend-label text")
    assert all(kind in label for kind, label in zip(("fp32", "fp16", "int8", "bf16"), legend, strict=True))


def brightness(colour):
    return statistics.mean(map(int, re.findall(r"\d+", colour)[:3]))


def test_a_large_sweep_is_paged_and_its_overviews_are_of_the_slice(driver, show, tmp_path):
    view = results(grid(a=range(1, 71), b=range(1, 41)), lambda a, b: None if a * b == 2800 else a + b / 8, repeat=1)
    for _, run in view.journal_state.known_runs():
        run.last.metrics.pop("wall_s", None)
    (tmp_path / "large.html").write_text(report(view))
    show(tmp_path / "large.html")
    assert find(driver, "#runs .count").text == "1 to 20 of 2,800 rows" and len(rows(driver, "#runs")) == 20
    for _ in range(2):
        find(driver, "#runs th:nth-child(5) [role=button]").click()
    assert rows(driver, "#runs")[0][:5] == ["70", "39", "1", "passed", "74.88"]
    by_b = "#results figure:nth-child(2) .mark-symbol path"
    assert tips(driver, by_b)[7] == "b=8\ntime: 36.5 s (8.9 to 64.1), from 70 points"

    choose(driver, "a", "1", "2", "6")
    assert tips(driver, by_b)[7] == "b=8\ntime: 3.0 s (2.2 to 6.2), from 3 points"
    extremes = tips(driver, "#results figure:nth-child(3) .mark-rect path")
    assert (extremes[0], extremes[-1]) == ("a=1 b=1\ntime: 1.125 s", "a=6 b=40\ntime: 11.00 s")
    assert find(driver, "#runs figure .unsliced").text == "This chart does not follow the choice of a."


@pytest.mark.parametrize("is_phone", [False, True])
def test_a_failed_run_opens_by_keyboard_with_its_logs_files_and_curves(driver, show, real, is_phone):
    show(real, is_phone=is_phone)
    assert count(driver, "#curves .mark-line path") == 2
    dialog = driver.find_element("id", "run")
    row = find(driver, "#runs tbody tr:nth-child(2)")
    row.send_keys(Keys.ENTER)
    browser.until(driver, "document.querySelector('dialog .mark-line path')")

    stderr, stdout = texts(driver, "dialog .log")
    assert stderr.startswith(f"[…]\na.c:3: error: {HOSTILE}\n1\n") and stderr.endswith("\n500") and stdout == "out of 2"
    assert "line 501 is marked" in dialog.text
    assert re.fullmatch(r"benchyard run c\.yaml --rerun \w{16}", texts(driver, "dialog .command")[0])
    links = {link.text: link.get_attribute("href") for link in dialog.find_elements("css selector", "a")}
    paths = {name: Path(unquote(urlparse(href).path)) for name, href in links.items()}
    assert paths["flame #1%.svg"].read_text() == "<svg/>\n" and str(paths["stdout"].parent) in paths

    browser.hover_until(driver, "dialog .mark-symbol.role-mark path", "document.querySelector('#tooltip:popover-open')")
    # What lies under a modal dialog is not hit. So this looks for the tooltip's own pixels.
    driver.execute_script("document.getElementById('tooltip').style.background = 'rgb(255, 0, 255)'")
    before = driver.get_screenshot_as_png()
    driver.execute_script("document.getElementById('tooltip').style.background = 'rgb(0, 255, 0)'")
    assert driver.get_screenshot_as_png() != before and " at " in texts(driver, "#tooltip")[0]

    dialog.find_element("css selector", "form button").click()
    assert not dialog.is_displayed() and driver.switch_to.active_element == row
    position = driver.execute_script("return scrollY")
    row.send_keys(Keys.SPACE)
    assert dialog.is_displayed() and driver.execute_script("return scrollY") == position
    ActionChains(driver).send_keys(Keys.ESCAPE).perform()
    assert not dialog.is_displayed() and driver.switch_to.active_element == row


def test_users_text_stays_text_in_charts_controls_and_failures(driver, show, real):
    show(real)
    tooltip = browser.hover_until(driver, "#results .mark-rect path", "document.getElementById('tooltip').textContent")
    assert HOSTILE in tooltip
    choose(driver, "image", HOSTILE)
    assert row_count(driver, "#runs") == 2 and count(driver, "#curves .mark-line path") == 1
    assert HOSTILE in find(driver, "#failures").text
    find(driver, "#runs .mark-rect.role-mark path").click()
    assert HOSTILE in find(driver, "dialog h2").text
    assert not count(driver, "img") and not driver.execute_script("return window.hit")
