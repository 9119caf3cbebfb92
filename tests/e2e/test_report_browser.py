"""The report in real Chromium."""

import os

import pytest
from selenium.webdriver import ActionChains
from support import browser
from support.invented import grid, results

import benchyard
from benchyard.analysis.report.page import report

pytestmark = pytest.mark.slow
HOSTILE = "</script><img src=x onerror=window.hit=1>"


@pytest.fixture(scope="module")
def driver():
    if not browser.is_installed():
        (pytest.fail if os.environ.get("BENCHYARD_TEST_BROWSER") else pytest.skip)(browser.MISSING)
    with browser.chromium() as driver:
        yield driver


@pytest.fixture
def show(driver, tmp_path):
    """Whatever a test does with a page, it must ask for nothing but itself, and meet no error."""
    path = tmp_path / "report.html"

    def show(text):
        path.write_text(text)
        browser.load(driver, path)
        assert count(driver, "main .chart svg") == count(driver, "main .chart") > 0

    yield show
    assert (browser.requests(driver), browser.complaints(driver)) == ([path.as_uri()], [])


def count(driver, selector):
    return driver.execute_script("return document.querySelectorAll(arguments[0]).length", selector)


def find(driver, selector):
    found = driver.find_element("css selector", selector)
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
    return found


def rows(driver, section):
    cells = "[...row.cells].map((cell) => cell.textContent)"
    return driver.execute_script(f"return [...document.querySelectorAll('{section} tbody tr')].map((row) => {cells})")


def test_many_runs_are_sorted_and_filtered_a_page_at_a_time(driver, show):
    view = results(grid(a=range(1, 13), b=range(1, 5)), lambda a, b: None if a * b == 48 else a + b / 8, repeat=51)
    show(report(view))
    assert find(driver, "#runs .tools span").text == "1 to 20 of 2,448 rows" and len(rows(driver, "#runs")) == 20
    assert rows(driver, "#results")[0][:4] == ["1", "1", "51 of 51", "1.12 (1.05 to 1.20)"]
    for _ in range(2):
        find(driver, "#runs th:nth-child(5) button").click()
    assert rows(driver, "#runs")[0][:5] == ["12", "3", "51", "passed", "15.47"]
    for words, left in (("FAILED", "51"), (" repeat > 9 b=4", "42"), (" a!=12", "0")):
        find(driver, "#runs input").send_keys(words)
        assert find(driver, "#runs .tools span").text.split()[-2] == left


def test_a_run_opens_with_its_curves_and_its_text_stays_text(driver, show, bench):
    bench.run(f"""
        params: {{image: ['{HOSTILE}', constructor]}}
        run: echo ${{{{ image }}}}; sleep 0.2; [ ${{{{ run.repeat }}}} = 1 ]
        repeat: 2
        monitors: [{{memory: {{every: 50ms}}}}]
    """)
    show(report(benchyard.open_results("c.yaml")._view))
    assert count(driver, "#curves .mark-line path") == 2
    ActionChains(driver, duration=0).move_to_element(find(driver, "#results .mark-rect path")).perform()
    assert HOSTILE in browser.until(driver, "document.getElementById('vg-tooltip-element')?.textContent")
    find(driver, "#runs .mark-rect.role-mark path").click()
    browser.until(driver, "document.querySelector('dialog .mark-line path')")
    assert "memory_used_bytes" in find(driver, "dialog").text
    assert HOSTILE in find(driver, "#failures").text
    assert not count(driver, "img") and not driver.execute_script("return window.hit")
