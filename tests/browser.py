"""Headless Chromium, with WebGL in software."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright
from robot_fixtures import report_missing

EXECUTABLES = (os.environ.get("CHROME_BIN", "chromium"), "chromium-browser", "google-chrome")


@contextlib.contextmanager
def launch_chromium():
    if not (executable := next(filter(None, map(shutil.which, EXECUTABLES)), None)):
        report_missing("Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--enable-unsafe-swiftshader"])
        with contextlib.closing(browser):
            yield browser
