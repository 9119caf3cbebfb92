"""Chromium, driven with nothing downloaded and nothing reached. The report's benchmark uses it too."""

import base64
import contextlib
import json
import os
import shutil
import subprocess

from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--window-size=1200,900"),
)
MISSING = "chromium, chromedriver and pdftotext are not all on PATH"


def is_installed():
    return all(map(shutil.which, ("chromium", "chromedriver", "pdftotext")))


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def until(driver, script):
    return WebDriverWait(driver, 100, poll_frequency=0.1).until(lambda _: driver.execute_script(f"return {script}"))


def hover_until(driver, selector, script):
    """A chart that is still being laid out may move from under the pointer, so the pointer follows it."""

    def hover(_):
        ActionChains(driver, duration=0).move_to_element(driver.find_element("css selector", selector)).perform()
        return driver.execute_script(f"return {script}")

    redrawn = [StaleElementReferenceException]
    return WebDriverWait(driver, 100, poll_frequency=0.3, ignored_exceptions=redrawn).until(hover)


def load(driver, path, fragment=""):
    """Returns the seconds until every table and chart was drawn, by the page's own clock."""
    driver.get("about:blank")
    requests(driver), complaints(driver)
    driver.get(path.absolute().as_uri() + fragment)
    return until(driver, "performance.getEntriesByName('ready')[0]?.startTime") / 1000


def wait_for_charts(driver):
    until(driver, "document.querySelector('main').ariaBusy === 'false'")


def emulate(driver, *, is_phone=False, is_dark=False):
    width, height = (390, 844) if is_phone else (1200, 900)
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    scheme = {"name": "prefers-color-scheme", "value": "dark" if is_dark else "light"}
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})


def printed_pages(driver):
    """The text of each page, as it is laid out on A4. It needs poppler's pdftotext."""
    pdf = driver.execute_cdp_cmd("Page.printToPDF", {"paperWidth": 8.27, "paperHeight": 11.69})["data"]
    text = subprocess.check_output(["pdftotext", "-layout", "-", "-"], input=base64.b64decode(pdf))
    return text.decode().split("\f")[:-1]


def requests(driver):
    """All that was asked for since the last call, whether or not it was allowed."""
    events = (json.loads(entry["message"])["message"] for entry in driver.get_log("performance"))
    urls = [each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"]
    return [url for url in urls if not url.startswith(("data:", "blob:"))]


def complaints(driver):
    """Errors in scripts, and whatever the page's own security policy has stopped."""
    return [entry["message"] for entry in driver.get_log("browser") if entry["level"] == "SEVERE"]
