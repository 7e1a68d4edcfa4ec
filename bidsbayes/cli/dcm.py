"""``bidsbayes-dcm``: dynamic causal models from tables, or from SPM's files."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from bidsbayes.cli.console import log, log_left_out, run_command, warn_of_fits, warn_of_group
from bidsbayes.cli.options import Parser, add_cores, add_group_options, add_inference, add_list, add_peb_options, seed
from bidsbayes.inputs.choices import DEFAULT_DRAWS, Conventions
from bidsbayes.inputs.errors import UsageError, naming

_REPORT = "report.html"
_ACQUISITION = ("tr", "echo_time", "field_strength", "delays")


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser("bidsbayes-dcm", "Fit and compare dynamic causal models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    fit = commands.add_parser("fit", help="fit every model of a model space to one subject")
    fit.set_defaults(command=_fit)
    fit.add_argument("models", type=Path, nargs="+", metavar="MODELS", help="a TOML file, or SPM's DCM_*.mat files")
    fit.add_argument("-o", "--out-dir", type=Path, required=True, help="where tables, fits and the report go")
    add_list(
        fit, "--timeseries", metavar="FILE", help="a table for each run, in percent signal change; or VOI_*.mat files"
    )
    add_list(fit, "--events", metavar="FILE", help="BIDS events for each run, or one SPM.mat")
    add_list(fit, "--confounds", metavar="FILE", help="a table for each run, all of whose columns are used")
    fit.add_argument("--evoked", type=Path, metavar="FILE", help="EEG or MEG averages: MNE's .fif, or arrays in .npz")
    fit.add_argument("--forward", type=Path, metavar="FILE", help="MNE's forward solution (default: a sphere model)")
    fit.add_argument("--tr", type=float, metavar="SECONDS", help="default: RepetitionTime in the series' JSON sidecar")
    fit.add_argument("--echo-time", type=float, metavar="SECONDS", help="default: the sidecar's, or 0.04")
    fit.add_argument(
        "--field-strength", type=float, metavar="TESLA", help="1.5, 3 or 7 (default: the sidecar's, or 1.5)"
    )
    fit.add_argument(
        "--delay",
        dest="delays",
        type=float,
        metavar="SECONDS",
        help="when in a scan regions are acquired (default: TR / 2)",
    )
    add_inference(fit)
    fit.add_argument(
        "--random-seed", type=seed, default=0, metavar="N", help="of the sampler, and of a search's further starts"
    )
    add_cores(fit)
    fit.set_defaults(inference="vb", draws=DEFAULT_DRAWS)

    group = commands.add_parser("group", help="model selection and parametric empirical Bayes over saved fits")
    group.set_defaults(command=_group)
    group.add_argument(
        "fits",
        type=Path,
        nargs="+",
        metavar="FITS",
        help="dcm.npz or DCM*.mat files or their folders, with sub-<label> in their paths; or a table of log evidences",
    )
    group.add_argument("-o", "--out-dir", type=Path, required=True, help="where tables and the report go")
    group.add_argument("--participants", type=Path, metavar="TSV", help="covariates and sites, by participant_id")
    group.add_argument("--family", action="append", default=[], metavar="NAME=MODEL,...", help="may be repeated")
    add_peb_options(add_group_options(group))
    for command in (fit, group):
        command.add_argument(
            "--conventions",
            type=str.lower,
            choices=get_args(Conventions),
            default="default",
            help="'spm' reproduces SPM's numbers",
        )
    return parser


def _fit_fmri(arguments: argparse.Namespace) -> list[Any]:
    from bidsbayes.analyses.dcm.fit import fit_models, read_runs
    from bidsbayes.dcm.model_space import models_of
    from bidsbayes.inputs.dcm_file import read_model_file
    from bidsbayes.io.spm_files import is_mat, read_dcm

    path, *others = arguments.models
    given = {name: value for name in _ACQUISITION if (value := getattr(arguments, name)) is not None}
    series, events, confounds = (
        [*map(Path, paths)] for paths in (arguments.timeseries, arguments.events, arguments.confounds)
    )
    if all(map(is_mat, arguments.models)):
        if series or events or confounds:
            raise UsageError("SPM's DCM files hold their own data. Leave out --timeseries, --events and --confounds.")
        files = [read_dcm(file, arguments.conventions) for file in arguments.models]
        problems = [(model, data | given) for model, data in files]
    else:
        if others or not series:
            raise UsageError("Give one TOML file with --timeseries, or only SPM's DCM_*.mat files.")
        space = read_model_file(path)
        models = models_of(space, path)
        data = read_runs(list(space.regions), series, events, confounds, given)
        for name in ("echo_time", "field_strength"):
            data[name] = [value or getattr(space, name) for value in data[name]]
        problems = [(model, data) for model in models.values()]

    log(f"Models to fit: {len(problems)}.")
    with naming(", ".join(map(str, [*series, *events] or arguments.models))):
        options = {"conventions": arguments.conventions, "inference": arguments.inference, "n_draws": arguments.draws}
        return fit_models(problems, **options, seed=arguments.random_seed, n_threads=arguments.nprocs)


def _fit(arguments: argparse.Namespace) -> int:
    from bidsbayes.analyses.dcm.evoked import fit_evoked_file
    from bidsbayes.analyses.dcm.fit import DCM_FILES, check_results_folder, write_fits
    from bidsbayes.dcm import compare_fits
    from bidsbayes.io.files import staged

    check_results_folder(out_dir := arguments.out_dir, [_REPORT, *DCM_FILES])
    of_fmri = any(getattr(arguments, name) for name in ("timeseries", "events", "confounds", *_ACQUISITION))
    if (arguments.evoked or arguments.forward) and (
        of_fmri
        or arguments.models[1:]
        or not arguments.evoked
        or arguments.conventions == "spm"
        or arguments.inference == "mcmc"
    ):
        raise UsageError(
            "Evoked responses take one TOML file, --evoked, and perhaps --forward, but no option for fMRI, and no "
            "sampler."
        )
    if arguments.evoked:
        log(f"Fitting {arguments.evoked}.")
        fits = fit_evoked_file(
            arguments.models[0],
            arguments.evoked,
            arguments.forward,
            seed=arguments.random_seed,
            n_threads=arguments.nprocs,
        )
    else:
        fits = _fit_fmri(arguments)
    for row in compare_fits(fits).sort_values("free_energy", ascending=False).head(10).itertuples():
        log(f"{row.model}: free energy {row.free_energy:.1f}, probability {row.probability:.3f}")
    for fit in fits:
        if sampling := fit.sampling:
            log(
                f"{fit.model}: that is the sampled log evidence, ± {sampling.evidence_error:.2f}. The variational free "
                f"energy is {sampling.laplace_free_energy:.1f}. The largest R-hat is {sampling.mixing.r_hat.max():.3f}."
            )
    warn_of_fits(fits)

    from bidsbayes.reports.dcm import write_dcm_report

    with staged() as stage:
        write_fits(fits, lambda name: stage(out_dir / name))
    print(write_dcm_report(out_dir / _REPORT, fits, "Dynamic causal models").resolve())
    return 0


def _group(arguments: argparse.Namespace) -> int:
    from bidsbayes.analyses.cohort.results import selected_results, whole_results
    from bidsbayes.analyses.cohort.roster import Roster
    from bidsbayes.analyses.dcm import group as dcm_group
    from bidsbayes.analyses.dcm import group_plan as dcm_group_plan
    from bidsbayes.analyses.dcm.fit import check_results_folder
    from bidsbayes.cli.models import group_settings
    from bidsbayes.inputs.contrasts import named_expressions
    from bidsbayes.inputs.text import require_file
    from bidsbayes.io.files import staged
    from bidsbayes.io.runs import Selection
    from bidsbayes.reports.dcm_group import write_dcm_group_report
    from bidsbayes.statsmodel.flags import group_flag_model

    out_dir, names = arguments.out_dir, [*(f"{name}.tsv" for name in dcm_group.TABLES), _REPORT, dcm_group.RECORD]
    check_results_folder(out_dir, names)
    if arguments.participants:
        require_file(arguments.participants)
    model = group_flag_model(group_settings(arguments))
    roster = Roster(arguments.participants or out_dir, {"": out_dir}, model, model.Nodes[0])
    families = {
        name: [part.strip() for part in text.split(",")] for name, text in named_expressions(arguments.family).items()
    }
    is_table = len(arguments.fits) == 1 and arguments.fits[0].suffix.lower() in (".tsv", ".csv", ".txt")
    evidence, found = (
        dcm_group_plan.read_evidence(arguments.fits[0])
        if is_table
        else (None, dcm_group_plan.loose_fits(arguments.fits))
    )
    results, *others = selected_results(roster, Selection(), {"": found})
    if others:
        raise UsageError("These fits are of several tasks. Give those of one.")
    if evidence is None:
        options = {"model": arguments.peb_model, "fields": arguments.peb_fields, "conventions": arguments.conventions}
        group = dcm_group_plan.plan_dcm_group(roster, results, families=families, **options)
        cohort, analysed = group.cohort, dcm_group.analyse_group(group)
    else:
        cohort = whole_results(roster, results, mean=True)[0]
        analysed = dcm_group.analyse_evidence(evidence, cohort, families)
    log_left_out([cohort])
    warn_of_group(analysed[1])
    with staged() as stage:
        dcm_group.write_group(*analysed, lambda name: stage(out_dir / name))
        for name in reversed(names):
            (out_dir / name).unlink(missing_ok=True)
    print(write_dcm_group_report(out_dir / _REPORT).resolve())
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-dcm", lambda: arguments.command(arguments))
