"""Finds a browser for the tests of the HTML report."""

import os
import shutil


def find_browser():
    names = [os.environ.get("CHROME_BIN"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, filter(None, names))), None)
