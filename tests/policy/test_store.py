import json
import shutil
import zlib
from dataclasses import fields, make_dataclass
from pathlib import Path

import numpy as np
import pytest

from capwise import CapwiseError, Policy, replay_policy
from capwise.policy import schema
from capwise.predict.embeddings import Embedder
from capwise.predict.layout import Layout
from tests.tables import planted

ROOT = Path(__file__).parents[2]
FROZEN = ROOT / "tests" / "fixtures" / "policy-v1"
QUESTIONS = list(planted(30, seed=9)["question"].unique())


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(FROZEN / "policy", tmp_path / "policy")


def test_a_saved_policy_decides_as_the_fitted_one(router, tmp_path):
    router.save(tmp_path / "policy")
    loaded = Policy.load(tmp_path / "policy")
    assert loaded.id == router.id
    assert [loaded.route(text) for text in QUESTIONS] == [router.route(text) for text in QUESTIONS]
    assert {file.suffix for file in (tmp_path / "policy").iterdir()} == {".json", ".npz"}


def test_a_version_1_policy_still_makes_the_calls_that_it_made_when_saved():
    """Also run without oneDAL, which was installed when the calls were recorded. Never record them again."""
    policy = Policy.load(FROZEN / "policy")
    assert json.loads((FROZEN / "policy" / "policy.json").read_text())["digest"].startswith(policy.id)
    assert "learned" in policy.describe()
    assert len(policy.plans) > 2
    trace = replay_policy(policy, FROZEN / "log.csv").trace
    assert trace.to_csv(index=False).splitlines() == (FROZEN / "trace.csv").read_text().splitlines()


def test_the_example_policy_loads_and_routes():
    decision = Policy.load(ROOT / "models" / "example").route("What is 12 * 7?")
    assert decision.stages[0].model in {"360m-terse", "1.7b-terse", "1.7b-steps"}
    assert 0 < decision.predicted_success <= 1


def test_a_policy_survives_being_checked_out_with_crlf_and_a_bom(saved):
    manifest = saved / "policy.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert Policy.load(saved).id == Policy.load(FROZEN / "policy").id


@pytest.mark.parametrize("name", ["policy.json", "arrays.npz", "predictor.hazard.right.ubj"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_file_is_a_clear_error(saved, name, kept):
    content = (saved / name).read_bytes()
    (saved / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(CapwiseError, match="damaged"):
        Policy.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 4}, "upgrade capwise"), ({"safe": 99}, "edited"), ({"format": "other"}, "not capwise's")],
)
def test_a_newer_or_edited_policy_is_refused(saved, change, message):
    manifest = saved / "policy.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(CapwiseError, match=message):
        Policy.load(saved)


def test_a_study_folder_points_to_its_policy(saved):
    with pytest.raises(CapwiseError, match=r"Did you mean .*policy\?"):
        Policy.load(saved.parent)


def test_saving_replaces_a_policy_but_never_other_files(router, saved):
    router.save(saved)
    assert Policy.load(saved).id == router.id
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(CapwiseError, match=r"holds notes\.txt"):
        router.save(saved)
    assert (saved / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("kind", schema.KINDS)
def test_the_schema_names_every_field_of_what_it_stores(kind):
    assert sorted(schema.fields(kind).values()) == sorted(
        field.name for field in fields(schema.KINDS[kind][0])
    )


def test_renaming_a_field_changes_no_file(monkeypatch):
    renamed = make_dataclass("Renamed", ["owner", "limit"])
    before, after = {}, {}
    stored = schema.encode(Layout(np.arange(2), np.ones(2)), "part", before)
    monkeypatch.setitem(schema.KINDS, "arms", (renamed, "model=owner cap=limit"))
    loaded = schema.decode(stored, before)
    assert loaded.owner.tolist() == [0, 1]
    assert (schema.encode(loaded, "part", after), list(after)) == (stored, ["part.model", "part.cap"])


@pytest.mark.parametrize("stored", [{"kind": "transformer"}, {"kind": "arms", "region": "eu"}])
def test_a_part_from_a_later_capwise_is_refused_and_not_half_read(stored):
    with pytest.raises(CapwiseError, match="upgrade capwise"):
        schema.decode(stored, {})


def test_what_has_no_place_in_the_schema_is_not_pickled():
    with pytest.raises(CapwiseError, match="writes no pickles"):
        schema.encode((1, object()), "part", {})


def test_a_changed_array_is_refused(router, tmp_path):
    router.save(tmp_path)
    with np.load(tmp_path / "arrays.npz") as stored:
        arrays = dict(stored)
    np.savez(tmp_path / "arrays.npz", **arrays | {"billing.room": arrays["billing.room"] + 1})
    with pytest.raises(CapwiseError, match="do not match their digest"):
        Policy.load(tmp_path)


def test_a_version_1_policy_reads_only_the_question(saved):
    policy, asked = Policy.load(saved), {"role": "user", "content": "yes, go ahead"}
    chat = [{"role": "user", "content": QUESTIONS[0]}, asked]
    tools = [{"type": "function", "function": {"name": "search", "description": "word " * 500}}]
    assert policy.route({"messages": chat, "tools": tools}) == policy.route(chat)
    assert policy.route(chat).predicted_success == policy.route([asked]).predicted_success
    assert len(policy.explain(QUESTIONS[0]).features) == 10


def test_a_version_1_policy_of_the_papers_recipe_keeps_its_decisions(monkeypatch):
    def seeded(self, texts):
        """What stood in for MiniLM when the policy was fitted."""
        return np.array(
            [np.random.default_rng(zlib.crc32(t.encode())).normal(size=24) for t in texts], np.float32
        )

    monkeypatch.setattr(Embedder, "embed", seeded)
    folder = FROZEN.with_name("policy-v1-paper")
    policy = Policy.load(folder / "policy")
    for then in map(json.loads, (folder / "routes.jsonl").read_text().splitlines()):
        now = policy.route(then["question"], cap=200)
        assert (policy.id, str(now)) == (then["policy_id"], then["plan"])
        assert now.predicted_success == pytest.approx(then["predicted_success"], abs=1e-5)
