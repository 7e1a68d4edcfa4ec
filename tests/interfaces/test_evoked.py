"""The node and the command take a user's forward solution."""

import mne
import numpy as np
import pandas as pd
import pytest

from bidsbayes.cli.dcm import main
from bidsbayes.dcm import load_models, simulate_evoked
from bidsbayes.interfaces import FitEvoked

PLACE = [-42, -22, 7]
MODEL = f'regions.a = {{ sphere = {PLACE} }}\nconditions = ["tone"]\ndrives = {{ tone = ["a"] }}\n[models.only]\n'


@pytest.fixture
def files(tmp_path):
    """A model, a forward solution whose gains no sphere has, and the response that it gives."""
    info = mne.create_info(mne.channels.make_standard_montage("biosemi16").ch_names, 250, "eeg").set_montage(
        "biosemi16"
    )
    points = mne.setup_volume_source_space(pos={"rr": np.array([PLACE]) / 1000, "nn": np.eye(3)[:1]})
    solution = mne.make_forward_solution(info, None, points, mne.make_sphere_model())
    gains = np.random.default_rng(0).normal(size=(16, 3))
    solution["sol"]["data"] = solution["_orig_sol"] = gains
    mne.write_forward_solution(forward := tmp_path / "own-fwd.fif", solution)
    (model := tmp_path / "model.toml").write_text(MODEL)
    data = simulate_evoked(load_models(model)["only"], {"moment[a<-x]": 1}, ["tone"], gains[None], noise=0.05)
    signal = np.asarray(data.responses["tone"])
    signal = signal if len(signal) == 16 else signal.T
    mne.EvokedArray(1e-6 * signal, info, comment="tone").save(evoked := tmp_path / "tone-ave.fif")
    return model, evoked, forward


def test_the_node_equals_the_command_and_both_use_the_forward_solution(files, run, tmp_path, unrendered):
    model, evoked, forward = files
    outputs = FitEvoked(model_file=model, evoked_file=evoked, forward_file=forward).run(cwd=tmp_path).outputs
    assert run(main, "fit", model, "--evoked", evoked, "--forward", forward, "-o", tmp_path / "out")[0] == 0
    pd.testing.assert_frame_equal(
        pd.read_table(outputs.parameters_file), pd.read_table(tmp_path / "out/parameters.tsv")
    )
    assert pd.read_table(outputs.models_file)["explained_variance"][0] > 90
    moments = pd.read_table(outputs.parameters_file, index_col="parameter")["mean"].filter(like="moment").abs()
    assert moments["moment[a<-x]"] > 10 * moments.drop("moment[a<-x]").max()


def test_arrays_hold_their_own_lead_field(files, run, tmp_path):
    np.savez(arrays := tmp_path / "tone.npz")
    code, message = run(main, "fit", files[0], "--evoked", arrays, "--forward", files[2], "-o", tmp_path / "out")
    assert code == 64 and "--forward is not used" in message
