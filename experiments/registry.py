"""Every experiment. Each is the `EXPERIMENT` of the module of that name, which is imported when needed."""

from importlib import import_module

from experiments.common.experiment import Experiment

SUMMARIES = {
    "paper.runs": "The paper's tables and our studies. experiments.reproduce runs them table by table.",
    "players.accuracy": "AGR's accuracy and rationales on each corpus, with a GRU or a transformer.",
    "players.columns": "Several label columns, beside a run for each.",
    "default.accuracy": "The default model's scores, time and memory on each corpus.",
    "default.evidence": "Its evidence, beside real removals and LIME.",
    "default.generator": "Its generator: selecting first, the causal reward, and people's marks.",
    "default.abstention": "Whether it abstains on likely mistakes and on strange texts.",
    "default.marks": "What marked words do for its labels.",
    "default.corrections": "Whether corrections hold.",
    "default.labelling": "Suggested rows beside random ones.",
    "default.encoders": "Its scores and cost with other encoders.",
    "default.audit": "Audits of data with planted faults, beside cleanlab.",
    "default.shipping": "Adding rows to a model, and its ONNX graph.",
    "outside.classifiers": "`explain` beside LIME, SHAP and occlusion.",
    "outside.contexts": "`cite` beside ContextCite's recipe.",
    "outside.policy": "AGR's policy, trained for an outside classifier.",
    "speed.training": "Steps of the GRU and of fine-tuning, beside PyTorch.",
    "speed.default": "The default model's cold fit, `predict` and `explain`, beside its peers.",
    "speed.encoders": "Each encoder beside PyTorch.",
    "speed.interfaces": "Each feature through Python, the command and the server.",
}


def module_of(name: str) -> str:
    return f"experiments.{name}"


def find(name: str) -> Experiment:
    experiment: Experiment = import_module(module_of(name)).EXPERIMENT
    return experiment
