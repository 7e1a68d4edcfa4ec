"""Run each kernel once on small simulated data, so that an image holds it compiled."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bidsbayes.analyses.demo import MODEL_FILE, write_demo_study
from bidsbayes.cli.app import main
from bidsbayes.dcm import Network, fit_dcm, fit_evoked, simulate_evoked
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inference import compare_models
from bidsbayes.inference.chains import Sampler
from bidsbayes.io.images import write_image
from bidsbayes.simulate.head import simulate_head
from bidsbayes.spatial import MapLikelihood, fit_map
from bidsbayes.spatial.protected import protect

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        study, raw = Path(folder, "study"), Path(folder, "raw")
        write_demo_study(study, n_subjects=4, voxel_size=8)
        dcm = ["--dcm", study / MODEL_FILE]

        head, (anat, func) = simulate_head(rng, voxel_size=2), (raw / "sub-1" / kind for kind in ("anat", "func"))
        for path in (anat, func):
            path.mkdir(parents=True)
        write_image(anat / "sub-1_T1w.nii.gz", head.render("T1w", rng))
        scan = head.render("bold", rng).slicer[::2, ::2, ::2]
        write_image(
            func / "sub-1_task-a_bold.nii.gz",
            type(scan)(scan.dataobj[..., None] + rng.random((*scan.shape, 40), "f4"), scan.affine),
        )
        (func / "sub-1_task-a_events.tsv").write_text("onset\tduration\n10\t10\n50\t10\n")
        for name in ("dataset_description.json", "bold.json"):
            (raw / name).write_text('{"RepetitionTime": 2}')

        for data, *options in (
            [raw, "participant", "--prior=tissue"],
            [study, "participant", "--participant-label=01", "--prior=laplacian"],
            [study, "participant", *dcm],
            [study, "group"],
        ):
            if main([*map(str, [data, f"{data}-out", *options, "--nprocs=1"])]):
                raise SystemExit(1)

    grid = MaskedGrid(np.ones((5, 5, 5), bool), np.eye(4))
    for prior in ("adaptive", "laplacian"):
        maps = rng.normal(size=(17, 125))
        protect(fit_map(MapLikelihood(maps[0], np.ones(125), maps[1:]), grid.graph, prior=prior, sampler=Sampler(200)))
    for shape in ((5, 2), (30, 9)):
        compare_models(rng.normal(size=shape))
    events = pd.DataFrame({"onset": [10.0], "duration": 10.0, "trial_type": "u"})
    model = Network("m", ("a",), drives=(("u", "a"),))
    fit_evoked(model, simulate_evoked(model, {"moment[a<-x]": 1}, ["only"], rng.normal(size=(1, 4, 3))), n_starts=1)
    for options in ({"conventions": "spm"}, {"inference": "mcmc", "n_draws": 200}):
        fit_dcm(model, rng.normal(size=(40, 1)), events, tr=2, **options)
