import nbclient
import nbformat
import pytest
from commands import ROOT

CHECKS = """
assert history["val_accuracy"][-1] > 0.9
assert abs(best.evaluate(validation_batches, verbose=0)[0] - min(history["val_loss"])) < 1e-4
assert served_translations == translations
assert tft.Translator.load(output / "model").translate(sources) == translations
"""

RESEARCH_CHECKS = """
assert max(history["val_bleu"]) > 20
assert abs(gains - 1).max() > 0.02
assert reloaded == exported["saved_model"] == exported["tflite"] == translations
"""

OTHER_CHECKS = """
assert probabilities[0] < 0.1 and probabilities[1] > 0.9
unpadded = [classifier(padded([text])).numpy().item() for text in texts]
np.testing.assert_allclose(probabilities, unpadded, rtol=1e-3)
assert losses[-1] < 0.7 * losses[0] and written[-1] == small.end_id
assert sum(weight.shape[0] == len(small) for weight in writer.weights) == 1
"""

pytestmark = [pytest.mark.slow, pytest.mark.release]


@pytest.fixture
def outputs_of(tmp_path, monkeypatch):
    def run(name, checks, directory=tmp_path):
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell(checks))
        resources = {"metadata": {"path": directory}}
        nbclient.NotebookClient(notebook, timeout=900, resources=resources).execute()
        return [output for cell in notebook.cells for output in cell.get("outputs", ())]

    return run


def test_the_walkthrough_runs_and_learns(outputs_of):
    outputs = outputs_of("walkthrough.ipynb", CHECKS)
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


def test_a_changed_model_translates_the_same_at_each_stage_and_without_chatter(outputs_of):
    outputs = outputs_of("changing-the-model.ipynb", RESEARCH_CHECKS)
    said = "".join(output.text for output in outputs if output.get("name") == "stderr")
    notice = ("oneDNN custom operations are on", "before absl::InitializeLog()")  # TensorFlow's.
    assert not [line for line in said.splitlines() if not any(part in line for part in notice)]


def test_a_classifier_and_a_language_model_are_built_of_the_layers(outputs_of):
    outputs = outputs_of("other-models.ipynb", OTHER_CHECKS, ROOT / "notebooks")
    assert not [output.text for output in outputs if "UserWarning" in output.get("text", "")]
