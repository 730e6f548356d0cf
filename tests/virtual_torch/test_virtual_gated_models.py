"""transformers' `generate` and `Trainer` under the gate, unedited."""

import shutil
from pathlib import Path

import pytest
import transformers

SOURCE = """
import torch, transformers, outside_models

def test_generate(halprof):
    net, prompt, _ = outside_models.llama()
    options = {"min_new_tokens": 3, "max_new_tokens": 3}
    halprof.pedantic(net.cuda().eval().generate, (prompt.cuda(),), options, rounds=2)

def test_trainer(halprof, tmp_path):
    net, tokens, _ = outside_models.llama()
    options = {"max_steps": 2, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
    arguments = transformers.TrainingArguments(tmp_path, per_device_train_batch_size=2, **options)
    data = [{"input_ids": row, "labels": row} for row in tokens]
    halprof.pedantic(transformers.Trainer(net, arguments, train_dataset=data).train, rounds=2)
"""
_LLAMA = "models/llama/modeling_llama.py"
_VARIANCE = "variance = hidden_states.pow(2).mean(-1, keepdim=True)"


@pytest.fixture
def installed_llama(tmp_path, monkeypatch):
    """The model's file, in a copy of the library that lies in an environment's packages."""
    packages = tmp_path / "site-packages"
    shutil.copytree(Path(transformers.__file__).parent, packages / "transformers")
    monkeypatch.setenv("PYTHONPATH", str(packages))
    return packages / "transformers" / _LLAMA


def test_a_regression_inside_the_library_is_blamed_on_its_line(project, installed_llama):
    project.write(SOURCE, header="")
    project.spawn("--halprof-virtual-gpu", "--halprof-update").assert_outcomes(passed=2)
    project.spawn("--halprof-virtual-gpu", "--halprof").assert_outcomes(passed=2)

    source = installed_llama.read_text("utf-8")
    line = source[: source.index(_VARIANCE)].count("\n") + 1
    installed_llama.write_text(source.replace(_VARIANCE, f"{_VARIANCE}; variance.max().item()"))
    result = project.spawn("--halprof-virtual-gpu", "--halprof")
    result.assert_outcomes(failed=2)
    for test, calls in (("generate", 3), ("trainer", 2)):
        sentence = f"More copying to host*, in LlamaRMSNorm.forward (transformers/{_LLAMA}:{line})"
        cause = f"  * new, {5 * calls} copies*site-packages/transformers/{_LLAMA}:{line}"
        result.stdout.fnmatch_lines([f"*_ test_{test} _*", sentence, cause, "More waits*"])
