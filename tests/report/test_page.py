"""The page as a reader gets it, in headless Chromium. Every log here is generated."""

import os
import re
import shutil
import socket
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import Page, expect, sync_playwright

from capwise.report.page import render_page
from capwise.report.terminal import percent, points, usd
from capwise.study.whole import Study, run_study
from tests.tables import PRICES, planted

MODELS = {"small": "</script><b>s</b>", "medium": "<a href=#m>%{x}</a>", "large": "$x$ &amp; <!--"}
DOMAINS = {"algebra": "<i>007</i>{{7*7}}", "history": "2024-01-01", "cooking": "\"'><img src=x>%{y}"}
MARKUP = "</dd><script>document.title='ran'</script><b>bold</b> "
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@dataclass
class Opened:
    study: Study
    page: Page
    errors: list[str]
    requests: list[str]

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def traces(self, chart):
        return self.page.eval_on_selector(f"#chart-{chart} .plot", "plot => plot.data")

    def hover(self, chart, mark):
        """The label of a chart's last such mark, without spaces since it wraps."""
        target = self.page.locator(f"#chart-{chart} {mark}").last
        target.scroll_into_view_if_needed()
        self.page.mouse.move(0, 0)
        expect(self.page.locator(".hovertext")).to_have_count(0)
        box = target.bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        return squeezed(self.page.locator(f"#chart-{chart} .hovertext").text_content())


def squeezed(text):
    return re.sub(r"[\s\u200b]", "", text)


@pytest.fixture(scope="module")
def opener(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CAPWISE_REQUIRE_LIVE") == "1" else pytest.skip)(
            "chromium is not on PATH"
        )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)

        def open_page(study, width=1280):
            file = tmp_path_factory.mktemp("page") / "report.html"
            file.write_text(render_page(study), "utf-8")
            page = browser.new_page(viewport={"width": width, "height": 800})
            opened = Opened(study, page, [], [])
            page.on("console", lambda message: opened.errors.append(message.text))
            page.on("pageerror", lambda error: opened.errors.append(str(error)))
            page.on("request", lambda request: opened.requests.append(request.url))
            page.goto(file.as_uri(), timeout=120_000)
            page.wait_for_selector("body[data-drawn]", timeout=120_000)
            return opened

        yield open_page
        browser.close()


@pytest.fixture(scope="module")
def marked_up(opener):
    """Markup in every name and text. The cheapest model is free, and terse enough to lead at a small cap."""
    log = planted(300)
    log.loc[(log["model"] == "small") & (log["finish_reason"] == "stop"), "output_tokens"] //= 8
    log = log.replace({"model": MODELS, "domain": DOMAINS})
    log[["question", "response"]] = MARKUP + log[["question", "response"]]
    prices = PRICES.replace({"model": MODELS})
    prices.iloc[0, 1:] = 0
    return opener(run_study(log, prices))


@pytest.fixture(scope="module")
def bare(opener):
    """One model, and only the required columns."""
    log = planted(90).query("model == 'large'")[["question", "model", "correct"]]
    return opener(run_study(log, PRICES))


@pytest.fixture(scope="module")
def crowded(opener):
    """20 models and 57 domains, all with long names, on a phone."""
    random = np.random.default_rng(0)
    models = [f"some-provider/a-model-with-a-long-name-instruct-2025-{at:02}" for at in range(20)]
    log = pd.MultiIndex.from_product([range(171), models], names=["question_id", "model"]).to_frame(False)
    log["question"] = "Question " + log["question_id"].astype(str)
    log["domain"] = "high_school_government_and_politics_" + (log["question_id"] % 57).astype(str)
    log["output_tokens"], log["input_tokens"] = random.integers(20, 128, len(log)), 20
    log["correct"] = (random.random(len(log)) < np.tile(np.linspace(0.3, 0.9, 20), 171)).astype(int)
    price = np.geomspace(0.05, 10, 20)
    prices = pd.DataFrame({"model": models, "input_usd_per_mtok": price, "output_usd_per_mtok": price})
    return opener(run_study(log, prices, max_stages=1), width=360)


@pytest.fixture(params=["marked_up", "bare", "crowded"])
def opened(request):
    return request.getfixturevalue(request.param)


def test_every_chart_is_drawn_offline_without_errors(opened):
    plots = opened.page.locator(".plot").all()
    assert len(plots) >= 4
    for plot in plots:
        assert plot.locator(".point, .sankey-link, .hm image").count()
        assert plot.evaluate("plot => plot._fullLayout._size.w / plot.clientWidth") > 0.35
    assert opened.errors == []
    assert [url for url in opened.requests if not url.startswith("data:")] == [opened.page.url]


def test_no_missing_value_shows_and_nothing_overflows(opened):
    figures = opened.page.eval_on_selector_all(
        ".plot", "all => all.flatMap(p => p.data.map(t => t.hovertext))"
    )
    shown = " ".join(opened.texts("main :is(h1, p, li, th, td, dd, summary, text)")) + str(
        list(filter(None, figures))
    )
    assert not re.findall(r"\b(?:nan|NaN|None(?! of)|inf|undefined)\b|<NA>", shown)
    assert opened.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_full_log_gets_every_chart(marked_up):
    drawn = marked_up.page.eval_on_selector_all("figure", "all => all.map(one => one.id.slice(6))")
    assert set(drawn) >= {
        *("frontier", "flow", "kinds", "domains", "transfer", "calibration", "importance-0"),
        *("cap-accuracy", "cap-truncation_rate", "cap-cost_usd", "cap-latency_s"),
    }
    names = {trace["name"] for trace in marked_up.traces("frontier")}
    assert names >= {"Fixed arms", "Fixed frontier", "Router", "Cascade", "Routed cascade", "Oracle"}


def test_the_first_screen_holds_the_decision(marked_up):
    fit = marked_up.study.fit
    assert marked_up.texts("h1") == [f"Deploy a {fit.family}"]
    assert marked_up.texts(".tiles .value") == [
        percent(fit.standing.saving),
        f"{points(fit.standing.accuracy_difference)} points",
        percent(fit.held_out.escalation_rate),
        usd(fit.held_out.cost_per_success_usd),
    ]
    [text] = marked_up.texts("#decision")
    assert f"{percent(fit.standing.saving_low)} to {percent(fit.standing.saving_high)}" in text
    assert all(line in text for line in (*fit.description.splitlines(), *marked_up.study.notes))
    assert marked_up.texts(".warnings li") == list(marked_up.study.warnings) != []
    assert marked_up.page.locator("#decision").bounding_box()["height"] < 800


def test_hovering_over_the_policy_shows_its_plan_and_its_own_figures(marked_up):
    fit, label = marked_up.study.fit, marked_up.hover("frontier", ".scatterlayer .point")
    assert squeezed(fit.plans["plan"][0]) in label
    assert f"Accuracy{percent(fit.held_out.accuracy)}" in label
    assert marked_up.traces("frontier")[-1]["x"] == [pytest.approx(1000 * fit.held_out.cost_usd)]


def test_a_hull_is_straight_in_dollars_and_not_on_the_log_axis(marked_up):
    line, corners = (one for one in marked_up.traces("frontier") if one["name"] == "Fixed frontier")
    assert len(line["x"]) > 10 * len(corners["x"])
    assert line["y"] == pytest.approx(np.interp(line["x"], corners["x"], corners["y"]))


def test_a_free_model_has_a_place_on_the_log_axis(marked_up):
    marked_up.page.get_by_role("button", name="Every arm").click()
    expect(marked_up.page.locator("#chart-frontier .xtick").first).to_have_text("free")
    arms = marked_up.page.locator("#chart-frontier .scatterlayer .trace").first.locator(".point")
    assert arms.count() == marked_up.study.evaluation.arms["domain"].isna().sum()


def test_a_reversal_is_marked_on_the_model_that_overtakes(marked_up):
    label = marked_up.hover("cap-accuracy", ".scatterlayer .point")
    assert re.search(f"Reversal.*nowbeats{re.escape(MODELS['small'])}", label)


def test_the_flow_ends_in_the_reported_counts(marked_up):
    [flow], held_out = marked_up.traces("flow"), marked_up.study.fit.held_out
    names = [label.partition("<br>")[0] for label in flow["node"]["label"]]
    arriving = pd.Series(flow["link"]["value"]).groupby(np.array(names)[flow["link"]["target"]]).sum()
    assert arriving["Silent failure"] == pytest.approx(held_out.silent_failures)
    assert arriving.get("Stage 2", 0) == pytest.approx(held_out.escalated)
    assert arriving.filter(regex="^(?!Stage)").sum() == pytest.approx(held_out.questions)


def test_names_stay_text_in_labels_and_hovers(marked_up):
    for chart, names in ("kinds", MODELS), ("domains", DOMAINS), ("transfer", DOMAINS):
        assert set(marked_up.texts(f"#chart-{chart} .ytick")) == set(names.values())
    last = marked_up.texts("#chart-kinds .ytick")[-1]
    assert marked_up.hover("kinds", ".trace:first-child .point").startswith(squeezed(last))
    last = marked_up.texts("#chart-domains .ytick")[-1]
    assert marked_up.hover("domains", ".point").startswith(squeezed(last))
    assert set(marked_up.texts(".key button")) == set(MODELS.values())


def test_questions_and_replies_stay_text(marked_up):
    samples = marked_up.study.fit.held_out.silent_failure_samples
    assert marked_up.texts(".sample dd") == list(
        samples[["question", "response", "reference"]].to_numpy().flat
    )
    assert marked_up.texts(".sample dd")[1].startswith(MARKUP)
    assert marked_up.page.locator("section :is(a, b, i, img), script:not([type]):is(main *)").count() == 0
    assert marked_up.page.title().startswith("capwise")


def test_what_a_log_lacks_is_said(bare):
    assert bare.texts("h1") == ["Deploy the baseline: large"]
    assert "No cap is recorded" in bare.texts("#caps")[0]
    assert "one domain" in bare.texts("#domains")[0]
    assert "no text for these replies" in bare.texts("#failures")[0]
    assert "latency" not in bare.texts("#stages")[0]


def test_many_domains_open_on_request_and_their_names_never_overlap(crowded):
    ticks = crowded.page.locator("#chart-domains .ytick text")
    expect(ticks).to_have_count(10)
    crowded.page.locator("#chart-domains").get_by_role("button", name="All 57").click()
    expect(ticks).to_have_count(57)
    for chart, rows in ("domains", 57), ("kinds", 20):
        boxes = crowded.page.eval_on_selector_all(
            f"#chart-{chart} .ytick text", "all => all.map(one => one.getBoundingClientRect().toJSON())"
        )
        boxes = pd.DataFrame(boxes).sort_values("top")
        assert len(set(crowded.texts(f"#chart-{chart} .ytick"))) == rows
        assert (boxes["top"] >= boxes["bottom"].shift(fill_value=-np.inf)).all()
        assert (boxes["left"] >= 0).all()


def test_one_model_of_many_can_be_picked_out(crowded):
    key = crowded.page.locator(".key button").last
    key.click()
    [picked] = [trace for trace in crowded.traces("cap-accuracy") if trace.get("opacity") == 1]
    assert key.text_content() in squeezed(picked["hovertext"][0].replace("<br>", ""))
    key.click()
    assert {trace.get("opacity", 1) for trace in crowded.traces("cap-accuracy")} == {1}


def test_the_content_policy_forbids_the_network_and_other_scripts(opener, bare):
    page = opener(bare.study).page
    with socket.create_server(("127.0.0.1", 0)) as server:
        refused = page.evaluate(
            """url => new Promise(done => {
                const refused = [];
                document.addEventListener("securitypolicyviolation", event => {
                    if (refused.push(event.effectiveDirective) === 3) done(refused);
                });
                setTimeout(() => done(refused), 20000);
                fetch(url).catch(() => {});
                new Image().src = url;
                document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
            })""",
            f"http://127.0.0.1:{server.getsockname()[1]}/",
        )
    assert sorted(refused) == ["connect-src", "img-src", "script-src-elem"]
