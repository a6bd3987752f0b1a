"""When the agent is the default, and that every command takes it."""

import csv
import io
import json
import pickle
import shutil

import numpy as np
import pytest

import agr_jax
from agr_jax import Config
from agr_jax.core.text import hub
from tests.training.runs.tickets import write_tickets


@pytest.mark.parametrize(
    ("given", "method"),
    [
        ({}, "agent"),
        ({"seed": 3, "class_weight": "balanced", "supervise": 1, "unit": "sentence"}, "agent"),
        ({"encoder": "hf:some/model", "decode": "sufficient", "coverage": 0.9}, "agent"),
        ({"finetune": "yes", "epochs": 1}, "agent"),
        *(({name: 16}, "agr") for name in ("steps", "hidden_size", "max_length")),
        *((given, "agent") for given in ({"sparsity": 0.2}, {"decode": "share"})),
        *((given, "agr") for given in ({"preset": "paper"}, {"vectors": "v.txt"}, {"encoder": "gru"})),
        *(({"sparsity": 0.2} | more, "agr") for more in ({"competition": 0}, {"causal": False})),
        ({"method": "fr"}, "fr"),
    ],
    ids=str,
)
def test_the_method_follows_from_what_is_given(given, method):
    assert Config(train_file="tickets.csv", **given).method == method
    assert Config(train_file="tickets.csv").replace(**given).method == method


def test_named_corpora_and_the_demo_stay_on_agr():
    assert Config().method == Config(dataset="movies").method == "agr"
    assert Config(train_file="tickets.csv").encoder == f"hf:{hub.EXAMPLE}"


def test_the_log_says_the_method_and_what_it_passes_over(agr, agent_run, tiny_model, tmp_path):
    flags = f"--train_file={agent_run.with_name('tickets.csv')}", "--method=agent", "--steps=5"
    found = agr("train", f"--workdir={tmp_path}", *flags, "--encoder=gru")
    assert found.code == 2 and "no use for --steps" in found.err and "--encoder=gru is none" in found.err
    again = agr("train", f"--workdir={agent_run}")
    assert again.code == 0 and again.err.startswith("Method: agent.") and "is finished" in again.err


def test_offline_the_error_gives_the_flag_that_trains(agr, agent_run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    found = agr(
        "train", f"--workdir={tmp_path / 'run'}", f"--train_file={agent_run.with_name('tickets.csv')}"
    )
    assert found.code == 2 and "To train offline, with no pretrained model, give --method=agr" in found.err
    assert not (tmp_path / "run" / "config.json").exists()


def test_it_needs_no_model_and_no_folder_once_it_is_fitted(tickets, tmp_path):
    from tests.nn.models import write_model

    texts, labels = tickets
    config = Config(encoder=write_model(tmp_path / "model"))
    fitted = agr_jax.train(config, texts[:60], labels[:60], workdir=tmp_path / "run")
    shutil.rmtree(tmp_path / "model")
    loaded = agr_jax.load(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    records = fitted.explain(texts[-5:])
    assert loaded.explain(texts[-5:]) == pickle.loads(pickle.dumps(loaded)).explain(texts[-5:]) == records
    assert fitted.config.method == "agent"


def test_it_stores_no_text_and_no_vector_of_one(fit, tickets):
    texts, labels = [f"{text} zanzibar{n % 3}" for n, text in enumerate(tickets[0][:80])], tickets[1][:80]
    model = fit(texts, labels)
    explainer = model._explainer
    stored = pickle.dumps(model) + b"".join(path.read_bytes() for path in explainer.history.path.iterdir())
    assert b"zanzibar" not in stored and b"charged" not in stored
    arrays = model._stored[0].arrays["head"]
    assert all(len(texts) not in np.shape(array) for array in arrays.values())
    assert len(np.unique(np.linalg.eigvalsh(arrays["mixing"]).round(4))) <= 1 + len(texts) // 4


def test_evaluate_scores_dev_rows_by_a_fit_without_them(fit, agr, tiny_model, tmp_path):
    """The labels are noise, which a fit on all rows learns by heart."""
    random = np.random.default_rng(0)
    rows = [(", ".join(map(str, random.integers(1000, 9999, 4))), "ab"[n % 2]) for n in range(600)]
    with (tmp_path / "noise.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    flags = f"--train_file={tmp_path / 'noise.csv'}", f"--encoder={tiny_model}"
    assert agr("train", f"--workdir={tmp_path / 'run'}", *flags).code == 0
    model = agr_jax.load(tmp_path / "run")
    found = model.evaluate()
    assert found["cross_fitted"] == found["examples"] == 60
    assert found["baseline_accuracy"] < 0.7 and found["accuracy"] < 0.7
    from agr_jax.evaluation.test_sets import load_examples
    from agr_jax.inference.protocol import Documents

    dev = Documents(load_examples(model._explainer))
    learnt = model._explainer.scorer.parts["ngrams"](dev, dev.whole())[:, 0].argmax(axis=1)
    assert np.mean(learnt == [model.classes.index(each.label) for each in dev]) > 0.85


def test_evaluate_gives_accuracy_against_coverage_and_the_probe(agr, agent_run, model, tickets):
    found = model.evaluate(*tickets)
    assert found["method"] == "agent" and found["accuracy"] > 0.97 and found["degenerate"] is False
    steps = found["accuracy_by_coverage"]
    assert steps[0] == {"asked": 1, "coverage": 1, "accuracy": found["accuracy"]}
    assert all(abs(each["coverage"] - each["asked"]) < 0.1 for each in steps)
    assert found["coverage"] == steps[2]["coverage"] and found["answered_accuracy"] == steps[2]["accuracy"]
    assert 0.2 < found["length_probe"] < 0.6 and found["mask_probe"] < 0.7
    table = agr("evaluate", f"--workdir={agent_run}", "--format=text").out
    assert "Answered" in table and "--coverage" in table


def test_a_share_can_be_asked_for(model, tickets):
    found = model.evaluate(*tickets, sparsity=0.3)
    assert found["decode"] == "share" and found["sparsity"] == pytest.approx(0.3, abs=0.05)
    assert "evidence" not in model.explain(tickets[0][:1], sparsity=0.3)[0]


def test_explain_takes_a_label_a_rival_and_a_coverage(agr, agent_run):
    def explained(*flags):
        return agr(
            "explain", f"--workdir={agent_run}", "--text=I was charged twice. The app crashes.", *flags
        )

    billing, crash = (
        json.loads(explained(f"--label={name}", "--format=jsonl").out) for name in ("billing", "Crash")
    )
    assert (billing["label"], crash["label"]) == ("Billing", "Crash") and billing["predicted"] == crash[
        "predicted"
    ]
    assert "charged" in billing["spans"][0]["text"] and "crashes" in crash["spans"][-1]["text"]
    one, other = (
        json.loads(explained(f"--label={a}", f"--versus={b}", "--format=jsonl").out)["evidence"]
        for a, b in (("Billing", "Crash"), ("Crash", "Billing"))
    )
    assert one == pytest.approx(-np.array(other), abs=1e-3) and max(one) > 0.5
    assert "abstains" in explained("--coverage=0.001").out and "abstains" not in explained("--coverage=1").out
    for flags, cause in (
        (["--label=Bills"], "not a class"),
        (["--label=Crash", "--versus=crash"], "the same class"),
        (["--label=Crash", "--sparsity=0.2"], "--decode=sufficient"),
        (["--coverage=95"], "at most 1"),
    ):
        assert (refused := explained(*flags)).code == 2 and cause in refused.err


def test_a_table_gets_the_evidence_against_the_runner_up_and_abstentions(agr, agent_run):
    texts = "--text=Invoice is wrong, card was debited. The app crashes.", "--text=?!"
    mixed, empty = csv.DictReader(
        io.StringIO(agr("explain", f"--workdir={agent_run}", *texts, "--format=csv").out)
    )
    assert (mixed["predicted_label"], mixed["runner_up"], empty["abstain"]) == ("Billing", "Crash", "yes")
    assert "crashes" in mixed["reasons_against"]


def test_a_model_of_lists_reports_its_held_out_scores(fit, tickets, tmp_path):
    model = fit(*(each[:150] for each in tickets))
    model.report(tmp_path / "page.html", ["Invoice is wrong, card was debited. Parcel never arrived.", "?!"])
    page, (line,) = (tmp_path / "page.html").read_text("utf-8"), model._explainer.history.lines
    assert "Held-out scores" in page and f"<td>{100 * line['dev_accuracy']:.1f}</td>" in page
    assert page.count("<s>") > 1 and "? abstains" in page and "· next" in page
    assert "degeneration" not in page.lower() and "--hidden_size" not in page


def test_a_sweep_and_a_comparison(agr, tiny_model, tmp_path):
    write_tickets(tmp_path / "tickets.csv", 120, seed=0)
    flags = (
        f"--workdir={tmp_path / 'sweep'}",
        f"--train_file={tmp_path / 'tickets.csv'}",
        f"--encoder={tiny_model}",
    )
    for _ in range(2):
        found = agr("sweep", *flags, "--seeds=0,1", "--grid=class_weight=,balanced", "--workers=1")
        assert found.code == 0 and len(found.out.splitlines()) == 3, found.err
    assert "Fitting" not in found.err
    assert "accuracy" in agr("compare", tmp_path / "sweep").out.lower()
    assert agr("report", flags[0]).code == 0


def test_a_setting_of_players_in_one_cell_decides_for_the_sweep():
    from agr_jax.training.sweep.members import members_of

    members = members_of(Config(train_file="tickets.csv"), [0], {"encoder": ["hf:some/model", "gru"]})
    assert [member.config.method for member in members] == ["agr", "agr"]


def test_a_damaged_or_foreign_model_is_refused(agent_run, fit, tickets, tmp_path):
    run = shutil.copytree(agent_run, tmp_path / "run")
    shutil.copy(fit(*(each[:60] for each in tickets))._explainer.history.path / "agent.npz", run)
    with pytest.raises(agr_jax.AgrError, match=r"agent\.npz does not belong"):
        agr_jax.load(run)
    (run / "agent.npz").write_bytes((agent_run / "agent.npz").read_bytes()[:-99])
    with pytest.raises(agr_jax.AgrError, match=r"agent\.npz is missing or damaged"):
        agr_jax.load(run)
    (run / "agent.npz").unlink()
    with pytest.raises(agr_jax.AgrError, match="has not finished"):
        agr_jax.load(run)
