"""Save the frontier chart of a study of the zeroeval log as docs/frontier.png.

    python experiments/readme_picture.py

Needs the real logs (CAPWISE_SHARED, default ../shared), and chromium on PATH.
"""

import math
import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from capwise.report.page import render_page
from capwise.report.page.chart import Json, label
from capwise.study.whole import Study, run_study

ROOT = Path(__file__).parents[1]
MAX_BYTES = 150_000
CREDIT = (
    "Data: ZeroEval (Bill Yuchen Lin and others, Apache-2.0). Smaller caps are derived from one run, "
    "tokens are estimated, and prices are list prices. Curves are hulls of out-of-fold results. "
    "The star is the policy's own out-of-fold result, with 95% intervals."
)
DRESS = """async ({title, credit, annotations}) => {
    const figure = document.querySelector("#chart-frontier");
    figure.querySelector("figcaption").textContent = title;
    figure.append(Object.assign(document.createElement("p"), {className: "note", textContent: credit}));
    figure.style.cssText = "margin: 0 -16px; padding: 10px 16px 1px";
    await Plotly.relayout(figure.querySelector(".plot"), {annotations});
}"""


def pointer(words: str, cost_usd: float, accuracy: float, rise_px: int) -> Json:
    place = {"x": math.log10(1000 * cost_usd), "y": accuracy, "ax": -10, "ay": -rise_px, "xanchor": "right"}
    return {"text": label(words), "arrowhead": 0, "arrowwidth": 1, "standoff": 10, **place}


def picture(study: Study, chromium: str) -> bytes:
    standing, held_out, audit = study.fit.standing, study.fit.held_out, study.audit
    dress = {
        "title": f"Accuracy against cost: {audit.questions:,} questions, {len(audit.models)} models",
        "credit": CREDIT,
        "annotations": [
            pointer(f"The policy: a {study.fit.family}", held_out.cost_usd, held_out.accuracy, 40),
            pointer(standing.baseline, standing.baseline_cost_usd, standing.baseline_accuracy, 70),
        ],
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 900, "height": 800}, device_scale_factor=1.5)
        page.set_default_timeout(120_000)
        page.set_content(render_page(study))
        page.wait_for_selector("body[data-drawn]")
        page.evaluate(DRESS, dress)
        return page.locator("#chart-frontier").screenshot()


def main() -> None:
    folder = Path(os.environ.get("CAPWISE_SHARED", ROOT.parent / "shared")) / "data" / "zeroeval"
    if not folder.is_dir():
        sys.exit("The zeroeval log is absent: point CAPWISE_SHARED at the real logs.")
    if not (chromium := shutil.which("chromium")):
        sys.exit("chromium is not on PATH.")
    png = picture(run_study(folder / "outcomes.parquet", folder / "prices.csv"), chromium)
    if len(png) > MAX_BYTES:
        sys.exit(f"The picture has {len(png):,} bytes, over the limit of {MAX_BYTES:,}.")
    (ROOT / "docs" / "frontier.png").write_bytes(png)
    print(f"Wrote docs/frontier.png, {len(png):,} bytes.")


if __name__ == "__main__":
    main()
