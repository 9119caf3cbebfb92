"""Chromium, driven with nothing downloaded and nothing reached. The report's benchmark uses it too."""

import contextlib
import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--window-size=1200,900"),
)
MISSING = "chromium and chromedriver are not both on PATH"


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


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


def load(driver, path):
    """Returns the seconds until every table and chart was drawn, by the page's own clock."""
    driver.get("about:blank")
    requests(driver), complaints(driver)
    driver.get(path.absolute().as_uri())
    return until(driver, "performance.getEntriesByName('ready')[0]?.startTime") / 1000


def requests(driver):
    """All that was asked for since the last call, whether or not it was allowed."""
    events = (json.loads(entry["message"])["message"] for entry in driver.get_log("performance"))
    urls = [each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"]
    return [url for url in urls if not url.startswith("data:")]


def complaints(driver):
    """Errors in scripts, and whatever the page's own security policy has stopped."""
    return [entry["message"] for entry in driver.get_log("browser") if entry["level"] == "SEVERE"]
