"""What the audit must find in other people's logs."""

from functools import cache

import pytest

from capwise.audit.caps import RERUN
from capwise.audit.findings import pooled
from capwise.audit.run import audit_log


@pytest.fixture(scope="module")
def audited(shared):
    @cache
    def audit(name):
        prices = shared / "data" / name / "prices.csv"
        return audit_log(prices.with_name("outcomes.parquet"), prices if prices.exists() else None)

    return audit


def about(audit, model):
    return [warning for warning in audit.warnings if warning.startswith(f"{model} has")]


def test_lineage_truncations_are_counted_by_their_evidence(audited):
    audit = audited("lineage")
    cuts = audit.truncations.set_index("model")
    assert audit.models["truncated"].sum() == 66
    assert cuts["by_finish_reason"][lambda count: count > 0].to_dict() == {
        "minimax/minimax-m2": 26,
        "z-ai/glm-4.6:exacto": 17,
        "qwen/qwen3-235b-a22b-thinking-2507": 7,
        "qwen/qwen3-32b": 4,
    }
    assert cuts["by_tokens"][lambda count: count > 0].to_dict() == {"openai/gpt-oss-120b:exacto": 12}
    assert (cuts["no_finish_reason"].sum(), cuts["over_cap"].sum()) == (4, 3)


def test_lineage_summary_reports_doubtful_rows_without_a_price_list(shared, cli):
    run = cli("audit", shared / "data/lineage/outcomes.parquet")
    assert run.code == 0
    assert "Truncated rows: 66 (54 by finish reason, 12 by tokens)." in run.out
    assert "Rows without a finish reason: 4. Over their cap: 3." in run.out


def test_price_reversal_has_an_unrecorded_ceiling(audited):
    audit = audited("price-reversal")
    found = audit.ceilings.set_index("model").loc["MiniMax-M2.5"]
    assert (found["ceiling"], found["ceiling_source"], found["advice"]) == (2048, "inferred", RERUN)
    cuts = audit.truncations.set_index("model").loc["MiniMax-M2.5"]
    assert (cuts["by_ceiling"], cuts["labelled_correct"]) == (1936, 3)
    assert about(audit, "MiniMax-M2.5") == [audit.warnings[0]]
    assert "its score measures the cap" in audit.warnings[0]


@pytest.mark.parametrize("model", ["gemini-3.1-pro-preview", "gemini-3-flash-preview"])
def test_price_reversal_runaways_are_not_truncations(audited, model):
    audit = audited("price-reversal")
    found = audit.ceilings.set_index("model").loc[model]
    assert found["runaways"] > 50
    assert found["runaway_tokens"] == pytest.approx(63_000, rel=0.02)
    assert audit.models.set_index("model").loc[model, "truncated"] == 0
    assert "runaways" in about(audit, model)[0]


def test_price_reversal_leaves_gpt_5_mini_unflagged(audited):
    audit = audited("price-reversal")
    found = audit.ceilings.set_index("model").loc["gpt-5-mini"]
    assert (found["share_at_ceiling"], found["runaways"], found["cap_matters"]) == (0, 0, False)
    assert not [warning for warning in audit.warnings if "gpt-5-mini" in warning]


def test_mmlu_pro_ceilings_are_inferred_probable_or_absent(audited):
    audit = audited("mmlu-pro")
    found = audit.ceilings.set_index("model")
    llamas = ["Meta-Llama-3.1-70B-Instruct", "Meta-Llama-3.1-8B-Instruct"]
    blurred = ["Mistral-7B-Instruct-v0.2", "Phi-3-mini-4k-instruct"]
    sources = dict.fromkeys(llamas, "inferred") | dict.fromkeys(blurred, "probable")
    assert found["ceiling_source"].dropna().to_dict() == sources
    assert list(found.loc[llamas, "ceiling"]) == [2048, 2048]
    assert all("probable ceiling" in about(audit, model)[0] for model in blurred)
    truncated = audit.models.set_index("model")["truncated"]
    assert truncated[llamas].sum() == truncated.sum() == 1177


def test_zeroeval_leader_changes_with_the_cap(audited):
    audit = audited("zeroeval")
    flash, sonnet = "gemini-1.5-flash", "claude-3-5-sonnet-20241022"
    leaders = pooled(audit.leaders).set_index("cap")
    assert list(leaders.index) == [64, 128, 256, 512, 1024, 2048, 4096]
    assert leaders.loc[[128, 256], ["leader", "tie"]].to_numpy().tolist() == [[flash, False], [sonnet, False]]
    assert leaders.loc[4096, "tied_with"] == ("gpt-4o-2024-08-06",)
    flip = pooled(audit.reversals).set_index(["ahead", "overtaker"]).loc[flash, sonnet]
    assert (flip["cap"], flip["later_cap"], flip["changes_leader"]) == (128, 256, True)
    assert max(flip["p_value"], flip["later_p_value"]) < 1e-10
    assert f"{flash} beats {sonnet} at 128 and loses to it at 256" in audit.warnings[0]
    assert audit.patterns["non_monotone"].isna().all()
