import json
import re
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from evaluation.test_ranking import score
from support import EXAMPLES, run_here, write_recipe
from tokenmill.core.errors import InputError
from tokenmill.evaluation.gates import check_gate
from tokenmill.evaluation.stage import GateError
from tokenmill.recipe.evaluate import Gate

NO_LOSS = {"metric": "fertility", "max_loss": 0.02}


def kinds_in(store):
    return {json.loads(path.read_text())["kind"] for path in (store / "keys").iterdir()}


def test_a_tokenizer_that_fails_is_kept_with_its_report_and_nothing_follows(
    demo, command_here, tmp_path
):
    require = [
        {"metric": "fertility", "language": "hi", "max": 1.1},
        {"metric": "round_trip", "min": 1},
    ]
    recipe = write_recipe(tmp_path / "r.yaml", **demo(require=require))
    ran = command_here("run", recipe, "--no-prefect")
    assert (ran.status, "Error: evaluate.require: " in ran.err) == (1, True), ran.err
    kept, report = re.search(r"kept in (\S+) and its report is (\S+)", ran.err).groups()
    text = (EXAMPLES / "eval/hi.txt").read_text()
    tokens = Tokenizer.from_file(f"{kept}/tokenizer.json").encode_batch(text.splitlines())
    fertility = sum(map(len, tokens)) / len(text.split())
    assert f"fertility on hi is {fertility:.6g}, above the max of 1.1 by " in ran.err
    assert "fertility on validation-hi is" in ran.err
    assert not re.search("on en|round_trip|Traceback", ran.err)
    assert re.findall(r"<b>(\w+)</b> (\w+)", Path(report).read_text()) == [
        *(("Failed", "fertility"), ("Met", "round_trip"))
    ]
    store = tmp_path / ".tokenmill"
    assert "encode" not in kinds_in(store)
    assert not list(store.glob("releases/*/*"))

    passed = run_here(demo(require=require[1:]), store)
    assert (passed.release, passed.stages["tokenizer"].built) == ("test@1", 0)
    assert "encode" in kinds_in(store)


def test_loss_is_against_the_last_release_scored_on_todays_sets(demo, written, tmp_path):
    assert run_here(demo(600, require=NO_LOSS), tmp_path / "s").release == "test@1"
    sets = [written(["नदी के किनारे पुरानी चक्की चलती है।"], name="new")]
    worse = demo(300, sets=sets, require={**NO_LOSS, "set": "new"})
    with pytest.raises(GateError, match=r"fertility on new is .*% worse than test@1's"):
        run_here(worse, tmp_path / "s")
    with pytest.raises(GateError, match="test@1's"):
        run_here({**worse, "name": "test-trial"}, tmp_path / "s")
    with pytest.raises(GateError, match="bytes_per_token on new"):
        run_here(
            demo(300, sets=sets, require={**NO_LOSS, "metric": "bytes_per_token"}), tmp_path / "s"
        )
    tolerant = demo(300, sets=sets, require={**NO_LOSS, "max_loss": 9})
    assert run_here(tolerant, tmp_path / "s").release == "test@2"


def test_the_run_after_one_that_met_its_gates_builds_and_releases_nothing(demo, tmp_path):
    for number, size in enumerate((300, 600), 1):
        first = run_here(demo(size, require=NO_LOSS), tmp_path)
        again = run_here(demo(size, require=NO_LOSS), tmp_path)
        assert first.release == again.release == f"test@{number}"
        assert (again.steps.built, again.new_release) == (0, False)
        assert {score.tokenizer for score in first.evaluation.results} == {"test"}


@pytest.fixture
def gated(toy, written, common_store):
    def run(*require):
        sets = [written(["the picked"], name="en"), written(["水水"], name="zh", language="zh")]
        recipe = {
            "sources": [written(["the"], language="hi")],
            "corpus": {"holdout": 1e-9},
            "tokenizer": {"load": toy},
            "evaluate": {"sets": sets, "require": require},
            "encode": False,
        }
        return run_here(recipe, common_store)

    return run


def test_a_bound_is_inclusive_and_skips_sets_where_its_metric_does_not_apply(gated):
    assert gated({"metric": "fertility", "min": 1.5, "max": 1.5}).release
    with pytest.raises(
        GateError, match=r"on en is 1\.5, below the min of 1\.51 by 0\.01 tokens per"
    ):
        gated({"metric": "fertility", "min": 1.51})


def test_a_failed_gate_on_a_share_gives_its_value_bound_and_gap_as_percentages(gated):
    with pytest.raises(GateError, match=r"is 30%, below the min of 42\.5% by 12\.5% of the vocab"):
        gated({"metric": "vocabulary_use", "set": "en", "min": 0.425})


def test_max_loss_is_given_as_a_bound_in_the_metrics_unit():
    gate = Gate(metric="bytes_per_token", max_loss=0.1)
    verdict = check_gate(gate, [score("new", tokens=125)], [score("old@1", tokens=100)])
    assert verdict.failures == [
        "bytes_per_token on hi is 4, below the min of 4.5 by 0.5 bytes per token "
        "(max_loss allows 10% worse than old@1's 5)"
    ]


@pytest.mark.parametrize("language", ["zh", "hi"])
def test_a_gate_with_nothing_to_check_fails(gated, language):
    with pytest.raises(GateError, match=f'fertility has no value on language "{language}"'):
        gated({"metric": "fertility", "language": language, "max": 100})


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"metric": "fertility"}, "has no bound"),
        ({"metric": "fertilty", "max": 2}, "'fertility'"),
        ({"metric": "fertility", "min": 3, "max": 2}, "min 3 is above max 2"),
        ({"metric": "fertility", "maximum": 2}, 'unknown key.*"max"'),
        ({"metric": "fertility", "language": "hindi", "max": 2}, r"validation-hi \(hi\)"),
        ({"metric": "fertility", "set": "en", "language": "hi", "max": 2}, "no set matches"),
        ({"metric": "premium", "max": 2}, "needs parallel sets"),
        ({"metric": "unknown_rate", "max": 5}, r"For 5%, write 0\.05"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused_before_any_work(demo, tmp_path, gate, message):
    with pytest.raises(InputError, match=message):
        run_here(demo(require=[gate]), tmp_path)
    assert not (tmp_path / "artifacts").exists()


def test_a_gate_is_met_only_as_far_as_it_was_checked(demo, written, tmp_path):
    require = [NO_LOSS, {**NO_LOSS, "max": 50}, {"metric": "round_trip", "min": 1}]

    def statuses(recipe):
        evaluation = run_here(recipe, tmp_path / "s").evaluation
        shown = re.findall(r"<b>([\w ]+)</b> \w+ on ", evaluation.report.read_text())
        assert [status.lower() for status in shown] == [gate.status for gate in evaluation.gates]
        return shown

    assert statuses(demo(300, require=require)) == ["Not checked", "Partly checked", "Met"]
    better = demo(600, require=require)
    assert statuses(better) == statuses(better) == ["Met", "Met", "Met"]
    # The last release has this tokenizer, and was never compared on the new set.
    better["evaluate"]["sets"].append(written(["the mill"], name="new"))
    assert statuses(better) == ["Not checked", "Partly checked", "Met"]


def test_a_language_with_no_held_out_text_is_not_scored_and_not_checked(gated):
    result = gated({"metric": "fertility", "max": 2})
    assert [text.set for text in result.evaluation.not_scored] == ["validation-hi"]
    lines = [text for _, text in result.lines()]
    assert any(line.startswith("validation-hi: not scored") for line in lines)
    assert (
        "Partly checked: fertility on every set: at most 2 tokens per word. It is 1.500 tokens per "
        "word on 1 set. The metric does not apply to 1 other set. validation-hi has no held-out "
        "text to check."
    ) in lines
