"""Drives a real Chromium, which can reach nothing but loopback."""

import contextlib
import shutil

import pytest
from selenium import webdriver

FLAGS = (
    "--headless=new",
    "--no-sandbox",  # Its own sandbox cannot start in a container.
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextlib.contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("it needs chromium and chromedriver, which Debian has as chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def resize(browser, width, height=900):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def complaints(browser):
    """What the console has said since it was last asked, but for calls that the server refused."""
    lines = browser.get_log("browser")
    refused = "the server responded with a status of 40"
    return [line["message"] for line in lines if refused not in line["message"]]
