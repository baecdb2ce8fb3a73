"""The page as a reader gets it, in headless Chromium. Every log here is generated."""

import os
import re
import shutil
import socket
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import Page, expect, sync_playwright

from capwise import compose_plan
from capwise.core.files import to_json
from capwise.report.commands import Files
from capwise.report.economics import sentences
from capwise.report.page import render_page
from capwise.report.recommendation import cascade_verdict, recommend
from capwise.report.terminal import dollars, percent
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

        def open_page(study, width=1280, unfolded=True):
            file = tmp_path_factory.mktemp("page") / "report.html"
            file.write_text(render_page(study, Files()), "utf-8")
            page = browser.new_page(viewport={"width": width, "height": 800})
            opened = Opened(study, page, [], [])
            page.on("console", lambda message: opened.errors.append(message.text))
            page.on("pageerror", lambda error: opened.errors.append(str(error)))
            page.on("request", lambda request: opened.requests.append(request.url))
            page.goto(file.as_uri(), timeout=120_000)
            page.wait_for_selector("body[data-drawn]", timeout=120_000)
            if unfolded:
                page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
                page.wait_for_selector("figure:not([data-view])", state="detached", timeout=120_000)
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
    plan = compose_plan([f"{MODELS['small']}@128", MODELS["large"]], "answer")
    return opener(run_study(log, prices, plan=plan, max_drop=3))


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
    return opener(run_study(log, prices, max_stages=1), width=390)


@pytest.fixture(params=["marked_up", "bare", "crowded"])
def opened(request):
    return request.getfixturevalue(request.param)


def test_every_chart_is_drawn_offline_without_errors(opened):
    plots = opened.page.locator(".plot").all()
    assert len(plots) >= 4
    for plot in plots:
        assert plot.locator(".point, .hm image").count()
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
        *("ladder", "frontier", "kinds", "transfer", "calibration", "importance-0"),
        *("cap-accuracy", "cap-truncation_rate", "cap-cost_usd", "cap-latency_s"),
    }
    names = {trace["name"] for trace in marked_up.traces("frontier")}
    assert names >= {"Best mix of single models", "Router", "Router over cascades", "Oracle"}


def test_the_first_screen_holds_the_decision_and_the_evidence_is_folded(opener, marked_up):
    study = marked_up.study
    fresh, advice = opener(study, unfolded=False), recommend(study)
    assert fresh.texts("h1") == [advice.headline]
    [text] = fresh.texts("#decision")
    assert all(
        line in text for line in (advice.saving, advice.quality, advice.running, Files().serve(study.policy))
    )
    assert ("Risk" in text) == bool(advice.risk)
    assert all(line in text for line in (*study.notes, *study.warnings))
    drawn = fresh.page.locator("#decision .flow").first.locator("b").all_text_contents()
    assert drawn == [stage.model for stage in advice.outline[0][0].stages]
    assert fresh.page.locator("#decision").bounding_box()["height"] < 800
    assert fresh.page.locator(".profile").count() == len(study.fit.plans)
    assert fresh.page.locator("#evidence figure:visible").count() == 0
    assert not re.findall("hull|frontier|derived cell|routed cascade", fresh.page.inner_text("main"))


def test_what_if_starts_at_the_decision_and_follows_the_keyboard(opener, marked_up):
    study, page = marked_up.study, opener(marked_up.study, unfolded=False).page
    assert page.text_content("#saving").startswith(dollars(abs(study.economics.monthly_saving_usd)))
    assert percent(study.fit.standing.saving) in page.text_content("#saving")
    page.focus("#point")
    page.keyboard.press("End")
    page.keyboard.press("Tab")
    page.keyboard.type("7000000")
    cheapest = study.fit.limits.iloc[0]
    assert not cheapest["chosen"]
    assert page.text_content("#spend").startswith(dollars(7e6 * cheapest["cost_usd"]))
    assert page.text_content("#command").endswith(f"--max-drop {cheapest['max_drop_points']:g}")
    assert f"at most {round(100 * cheapest['drop_bound'], 2):g} point" in page.text_content("#bound")
    assert page.text_content("#refit") == ""


def test_a_volume_is_read_as_people_type_it_or_refused(bare):
    for typed in ("500k", "500,000", " 500 000", "0.5M", "0.5 million", "500000"):
        bare.page.fill("#volume", typed)
        assert "for 500,000 requests" in bare.page.text_content("#spend")
    for typed in ("500.000", "1,5m", "-1", "", "5 constructor", "50,00"):
        bare.page.fill("#volume", typed)
        assert (bare.page.text_content("#spend"), "500k" in bare.page.text_content("#problem")) == ("", True)


def test_figures_and_marks_follow_a_price_also_after_going_back(opener, marked_up):
    study, fresh = marked_up.study, opener(marked_up.study, unfolded=False)
    page, swings, month = fresh.page, study.economics.price_sensitivity, study.economics
    paid = swings.loc[swings["model"] == MODELS["large"], "spend_share"].sum()
    assert paid > 0
    page.select_option("#model", label=MODELS["large"])
    page.fill("#change", "+100%")
    for _ in ("typed", "restored"):
        expect(page.locator("#spend")).to_contain_text(dollars(month.monthly_spend_usd * (1 + paid)))
        assert (page.text_content("#command"), page.text_content("#refit")[:9]) == ("", "Fit again")
        marks = {trace["name"]: trace["x"] for trace in fresh.traces("ladder")}
        assert marks["Baseline"] == [pytest.approx(2000 * study.fit.standing.baseline_cost_usd)]
        assert marks["Picked"] == [pytest.approx(1000 * study.fit.held_out.cost_usd * (1 + paid))]
        page.goto("about:blank")
        page.go_back()
        page.wait_for_selector("body[data-drawn]")
    page.select_option("#baseline", label=f"{MODELS['medium']}@512")
    arms = study.evaluation.arms.query("domain.isna()").set_index("arm")
    assert page.text_content("#spend").endswith(dollars(1e5 * arms["cost_usd"][f"{MODELS['medium']}@512"]))
    assert "--baseline" in page.text_content("#bound")
    assert fresh.errors == []


def test_a_point_can_be_picked_on_the_chart(opener, marked_up):
    fresh = opener(marked_up.study, unfolded=False)
    fresh.hover("ladder", ".scatterlayer .trace:nth-child(2) .point")
    fresh.page.mouse.down()
    fresh.page.mouse.up()
    expect(fresh.page.locator("#quality")).to_contain_text(
        percent(fresh.study.fit.limits["accuracy"].iloc[0])
    )


def test_print_unfolds_the_evidence_and_cuts_no_chart(opener, marked_up):
    page = opener(marked_up.study, unfolded=False).page
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    edges = page.eval_on_selector_all(
        "figure", "all => all.map(f => f.querySelector('svg').getBoundingClientRect().right)"
    )
    assert len(edges) > 8
    assert 600 < min(edges) <= max(edges) <= 700


def test_the_given_cascade_stands_beside_the_policy(marked_up):
    [text], own = marked_up.texts("#cascade"), marked_up.study.cascade
    assert all(percent(rate) in text for rate in (own.escalation_rate, own.silent_failure_rate))
    assert cascade_verdict(own) in text
    assert " ".join(sentences(own.economics)) in text
    assert " ".join(sentences(own.economics)) not in marked_up.texts("#economics")[0]


def test_each_service_tier_is_named_in_the_prices(bare):
    prices = bare.study.prices
    prices = pd.concat(
        [prices, prices.assign(service_tier="flex"), prices.assign(above_input_tokens=200_000)]
    )
    page = render_page(replace(bare.study, prices=prices), Files())
    assert (page.count("flex tier"), page.count("above 200,000 input tokens")) == (1, 1)


def test_the_logs_text_can_be_left_out():
    log = planted(150)
    log[["question", "response", "reference"]] = "zebra " + log[["question", "response", "reference"]]
    plan = compose_plan(["small", "large"], "expr:int(response) > 0")  # its error quotes the reply
    for text in (True, False):
        study = run_study(log, PRICES, plan=plan, max_stages=1, text=text)
        written = re.sub("<script>.*?</script>", "", render_page(study, Files()), flags=re.DOTALL) + to_json(
            study
        )
        assert ("zebra" in written) == ("flour" in written) == text


def test_hovering_over_the_policy_shows_its_own_figures(marked_up):
    fit, label = marked_up.study.fit, marked_up.hover("frontier", ".scatterlayer .point")
    assert percent(fit.held_out.accuracy) in label
    assert marked_up.traces("frontier")[-1]["x"] == [pytest.approx(1000 * fit.held_out.cost_usd)]


def test_a_hull_is_straight_in_dollars_and_not_on_the_log_axis(marked_up):
    line, corners = (
        one for one in marked_up.traces("frontier") if one["name"] == "Best mix of single models"
    )
    assert len(line["x"]) > 10 * len(corners["x"])
    assert line["y"] == pytest.approx(np.interp(line["x"], corners["x"], corners["y"]))


def test_a_free_model_has_a_place_on_the_log_axis(marked_up):
    marked_up.page.get_by_role("button", name="Every model").click()
    expect(marked_up.page.locator("#chart-frontier .xtick").first).to_have_text("free")
    arms = marked_up.page.locator("#chart-frontier .scatterlayer .trace").first.locator(".point")
    assert arms.count() == marked_up.study.evaluation.arms["domain"].isna().sum()


def test_a_reversal_is_marked_on_the_model_that_overtakes(marked_up):
    label = marked_up.hover("cap-accuracy", ".scatterlayer .point")
    assert re.search(f"Reversal.*nowbeats{re.escape(MODELS['small'])}", label)


def test_names_stay_text_in_labels_and_hovers(marked_up):
    for chart, names in ("kinds", MODELS), ("transfer", DOMAINS):
        assert set(marked_up.texts(f"#chart-{chart} .ytick")) == set(names.values())
    last = marked_up.texts("#chart-kinds .ytick")[-1]
    assert marked_up.hover("kinds", ".trace:first-child .point").startswith(squeezed(last))
    last = marked_up.texts("#chart-transfer .ytick")[-1]
    assert marked_up.hover("transfer", ".point").startswith(squeezed(last))
    assert set(marked_up.texts(".key button")) == set(MODELS.values())


def test_questions_and_replies_stay_text(marked_up):
    samples = marked_up.study.fit.held_out.silent_failure_samples
    quoted = marked_up.texts("#failures .quoted")
    assert sorted(quoted) == sorted(samples[["question", "response", "reference"]].to_numpy().flat)
    assert quoted[1].startswith(MARKUP)
    assert any(text.startswith(MARKUP) for text in marked_up.texts(".example .quoted"))
    markup = "main :is(i, img, section a, :is(bdi, .quoted) b), script:not([type]):is(main *)"
    assert marked_up.page.locator(markup).count() == 0
    assert marked_up.page.title().startswith("capwise")


def test_what_a_log_lacks_is_said(bare):
    assert bare.texts("h1") == ["Keep the baseline, large"]
    assert "No cap is recorded" in bare.texts("#caps")[0]
    assert "one domain" in bare.texts("#domains")[0]
    assert "Not in the log." in bare.texts("#failures")[0]
    assert "latency" not in bare.texts("#stages")[0].lower()


def test_many_domains_open_on_request_and_their_names_never_overlap(crowded):
    ticks = crowded.page.locator("#chart-transfer .ytick text")
    expect(ticks).to_have_count(10)
    crowded.page.locator("#chart-transfer").get_by_role("button", name="All 57").click()
    expect(ticks).to_have_count(57)
    for chart, rows in ("transfer", 57), ("kinds", 20):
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
