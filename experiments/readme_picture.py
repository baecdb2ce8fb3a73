"""Save the top of the demo's report as docs/report.png.

    python experiments/readme_picture.py

Needs chromium on PATH, and out/demo from `make demo`.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        sys.exit("chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1240, "height": 800})
        page.goto((ROOT / "out" / "demo" / "report.html").as_uri())
        page.wait_for_selector("body[data-drawn]")
        clip = {"x": 0, "y": 0, "width": 1240, "height": page.locator("#plans").bounding_box()["y"]}
        page.screenshot(path=ROOT / "docs" / "report.png", full_page=True, clip=clip)


if __name__ == "__main__":
    main()
