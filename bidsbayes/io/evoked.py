"""Evoked responses and their lead fields: from MNE-Python's files, or from plain arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from scipy.spatial.distance import pdist

from bidsbayes.dcm import EvokedData
from bidsbayes.inputs.errors import InputError, UsageError, error_context, listing, suggest
from bidsbayes.inputs.text import require_file

_FARTHEST_MM = 15.0
# The sphere through the 10-20 electrodes on the MNI head, in metres.
_TEMPLATE_CENTRE = np.array([0.0, -0.019, 0.004])
_TEMPLATE_RADIUS = 0.0955
_LAYERS = {"relative_radii": (0.88, 0.92, 1.0), "sigmas": (0.33, 0.0042, 0.33)}
# MNE warns that a sphere through fewer is inaccurate.
_FEWEST_SCALP_POINTS = 11


def read_evoked(
    path: Path, positions: Sequence[Any], conditions: Sequence[str] = (), forward: Path | None = None
) -> EvokedData:
    """A ``.fif`` file, for sources at ``positions`` in MNI mm; or an ``.npz`` file that holds its own lead field."""
    if forward and path.suffix == ".npz":
        raise UsageError(f"--forward is not used with {path}, which holds its own lead field. Leave it out.")
    for file in filter(None, (path, forward)):
        require_file(file)
    with error_context(path):
        try:
            names, responses, times, lead_field = (
                _from_arrays(path) if path.suffix == ".npz" else _from_mne(path, positions, forward)
            )
        except InputError, PermissionError:
            raise
        except (
            AttributeError,
            BadZipFile,
            EOFError,
            LookupError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise InputError(
                f"this, or the forward solution, is damaged or holds no evoked responses ({error})."
            ) from None
        for name in conditions or names:
            if names.count(name) != 1:
                raise InputError(f"it needs exactly one average called '{name}'. {suggest(name, names)}")
        return EvokedData({name: responses[names.index(name)] for name in conditions or names}, times, lead_field)


def _from_arrays(path: Path) -> tuple[list[str], Any, np.ndarray, np.ndarray]:
    with np.load(path, allow_pickle=False) as stored:
        return [*map(str, stored["conditions"])], stored["responses"], stored["times"], stored["lead_field"]


def _from_mne(
    path: Path, positions: Sequence[Any], forward_file: Path | None
) -> tuple[list[str], Any, np.ndarray, np.ndarray]:
    try:
        import mne
    except ImportError:
        raise UsageError("MNE-Python reads these files. Install it with: pip install 'bidsbayes[evoked]'") from None
    if None in positions:
        raise InputError("each source needs its place in the model file, like regions.A1 = { sphere = [46, -14, 8] }.")
    with mne.use_log_level("warning"):
        averages = [one for one in mne.read_evokeds(path) if one.kind == "average"]
        recorded = averages[0].info.copy()
        channels = mne.pick_types(recorded, meg=True, eeg=True, ref_meg=False, exclude="bads")
        averages = [one.pick(channels) for one in averages]
        info = averages[0].info
        grade = averages[0].compensation_grade
        if "eeg" in averages[0] and not np.nan_to_num([channel["loc"][:3] for channel in info["chs"]]).any():
            info.set_montage("colin27_1020", match_case=False)
        if forward_file:
            forward = mne.read_forward_solution(forward_file)
            if grade is not None and forward["info"].compensation_grade not in (None, grade):
                raise InputError(
                    f"its CTF compensation is of grade {grade}, but that of {forward_file} is of grade "
                    f"{forward['info'].compensation_grade}. Make the forward solution from these data."
                )
        else:
            sensors = _with_references(mne, recorded, info["ch_names"]) if grade else info
            forward = _sphere_forward(mne, sensors, np.array(positions) / 1000)
        if forward["source_ori"] != mne.io.constants.FIFF.FIFFV_MNE_FREE_ORI:
            raise InputError(f"{forward_file} has fixed orientations. Give a solution with free ones.")
    places = _nearest_points(mne, forward, positions) if forward_file else np.arange(len(positions))
    if missing := [name for name in info["ch_names"] if name not in forward["sol"]["row_names"]]:
        raise InputError(f"the forward solution lacks the channels {listing(missing, 6)}. Mark them as bad.")
    rows = [forward["sol"]["row_names"].index(name) for name in info["ch_names"]]
    gains = forward["sol"]["data"].reshape(forward["nchan"], -1, 3)[rows][:, places].swapaxes(0, 1)
    operator = _sensor_operator(info, gains)
    return (
        [one.comment for one in averages],
        [one.data.T @ operator.T for one in averages],
        averages[0].times,
        operator @ gains,
    )


def _with_references(mne: Any, recorded: Any, names: Sequence[str]) -> Any:
    """These channels and the reference sensors, whose fields CTF compensation has subtracted from theirs."""
    grade = recorded.compensation_grade
    references = mne.pick_types(recorded, ref_meg=True, exclude=())
    if not len(references) or grade not in [weights["kind"] for weights in recorded["comps"]]:
        raise InputError(
            f"it has CTF compensation of grade {grade}, but not the reference channels that the lead field then needs. "
            "Save the averages with those channels, or give --forward a solution that was made with them."
        )
    return mne.pick_info(recorded, np.union1d(references, mne.pick_channels(recorded["ch_names"], names)))


def _nearest_points(mne: Any, forward: Any, positions: Sequence[Any]) -> np.ndarray:
    placed = mne.transforms.apply_trans(mne.transforms.invert_transform(forward["mri_head_t"]), forward["source_rr"])
    distances = np.linalg.norm(1000 * placed - np.array(positions)[:, None], axis=2)
    if distances.min(axis=1).max() > _FARTHEST_MM:
        raise InputError(
            f"the forward solution has no point near {positions[distances.min(axis=1).argmax()]}, in its MRI's mm."
        )
    return distances.argmin(axis=1)


def _template_file(mne: Any, name: str) -> Path:
    return Path(mne.__file__).parent / "data" / "fsaverage" / f"fsaverage-{name}.fif"


def _head_sphere(mne: Any, info: Any, to_head: np.ndarray) -> Any:
    """Spheres fitted to the digitised scalp. Without one, they are the template's, scaled to any fiducials."""
    codes = mne.io.constants.FIFF
    points = info["dig"] or []
    scalp = [point["r"] for point in points if point["kind"] in (codes.FIFFV_POINT_EXTRA, codes.FIFFV_POINT_EEG)]
    # Points on the face do not count.
    if sum(z >= 0 or y <= 0 for _, y, z in scalp) >= _FEWEST_SCALP_POINTS:
        return mne.make_sphere_model("auto", "auto", info, **_LAYERS)
    fiducials = [point for point in points if point["kind"] == codes.FIFFV_POINT_CARDINAL]
    scale = 1.0
    if len(fiducials) == 3:
        usual = mne.io.read_fiducials(_template_file(mne, "fiducials"))[0]
        scale = pdist([point["r"] for point in fiducials]).sum() / pdist([point["r"] for point in usual]).sum()
    centre = mne.transforms.apply_trans(to_head, _TEMPLATE_CENTRE)
    return mne.make_sphere_model(scale * centre, scale * _TEMPLATE_RADIUS, **_LAYERS)


def _sphere_forward(mne: Any, info: Any, positions: np.ndarray) -> Any:
    """The lead field in the head's spheres, with the sources placed as they lie in the template's sphere."""
    template = mne.read_trans(_template_file(mne, "trans"))
    from_head = template["from"] == mne.io.constants.FIFF.FIFFV_COORD_HEAD
    to_head = np.linalg.inv(template["trans"]) if from_head else template["trans"]
    sphere = _head_sphere(mne, info, to_head)
    turn = to_head[:3, :3].T
    offsets = (positions - _TEMPLATE_CENTRE) @ turn / _TEMPLATE_RADIUS
    # MNE drops a source that is outside the innermost sphere.
    offsets /= np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True) / 0.85, 1)
    points = mne.setup_volume_source_space(
        pos={"rr": sphere["r0"] + sphere.radius * offsets, "nn": np.tile([0.0, 0, 1], (len(positions), 1))}
    )
    return mne.make_forward_solution(info, None, points, sphere)


def _sensor_operator(info: Any, gains: np.ndarray) -> np.ndarray:
    """For data and lead field alike: the file's projections, an average reference, and a scale for each type."""
    names = info["ch_names"]
    kinds = np.array(info.get_channel_types())
    removed = [1.0 * (kinds == "eeg")]
    for projection in (one["data"] for one in info["projs"]):
        removed += [
            [dict(zip(projection["col_names"], row, strict=True)).get(name, 0) for name in names]
            for row in projection["data"]
        ]
    sizes = {kind: np.sqrt(np.mean(gains[:, kinds == kind] ** 2)) for kind in set(kinds)}
    return (np.eye(len(names)) - np.linalg.pinv(np.array(removed), 1e-2) @ removed) / np.array(
        [sizes[kind] for kind in kinds]
    )[:, None]
