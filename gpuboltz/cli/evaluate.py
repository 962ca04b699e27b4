from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.cli.reading import reading_options
from gpuboltz.cli.shared import backend_options, model_argument, options_of
from gpuboltz.options import Scoring

if TYPE_CHECKING:
    from gpuboltz.likelihood import Evaluation

FEW_EFFECTIVE_CHAINS = 10
BINARISATIONS = {
    "draw": ", grey levels drawn once at random",
    "threshold": ", grey levels cut at 0.5",
    "none": "",
}


@click.command()
@model_argument
@click.option(
    "--data", metavar="mnist|PATH", help="The rows to score.  [default: for a model of MNIST, its test set]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--report",
    is_flag=False,
    flag_value="report.png",
    metavar="[PATH]",
    help="Also draw samples against the data, to report.png or PATH. Give training rows to see copying.",
)
@options_of(Scoring)
@backend_options
@reading_options
def evaluate(as_json: bool, **options: Any) -> None:
    """Find log Z and the log-likelihood of some rows under MODEL.

    \b
    gpuboltz evaluate
    gpuboltz evaluate runs/genomes --data test.csv --json --report report.png
    """
    with console(parallel=True) as ranks:
        from gpuboltz import api

        result = api.evaluate(ranks=ranks, **options)
        if ranks.leads:
            click.echo(json.dumps(asdict(result)) if as_json else "\n".join(map(plain, _lines(result))))


def _lines(result: Evaluation) -> list[str]:
    exact, bounded = result.log_z_is == "exact", result.log_likelihood_is == "lower bound"
    kind = "estimated lower bound" if bounded and not exact else result.log_likelihood_is
    error, effective = "" if exact else f" +- {result.log_z_stderr:.3f}", result.effective_sample_size
    facts = {
        "data": f"{result.data}, {result.rows:,} rows{BINARISATIONS[result.binarisation]}",
        "log-likelihood": f"{result.log_likelihood:.3f}{error} nats per row ({kind})",
        "independent units": f"{result.independent_log_likelihood:.3f}, from {result.independent_fitted_to}",
        "log Z": f"{result.log_z:.3f}{error} ({'exact' if exact else result.log_z_is.upper()})",
    }
    if result.mean_field_residual is not None:
        facts["mean field"] = f"residual {result.mean_field_residual:.1e}"
    if effective is not None:
        score = f"{result.ais_log_likelihood:.3f} +- {result.ais_stderr:.3f}"
        facts["AIS"] = f"{score}, tends to flatter; effective sample size {effective:.0f}"
    if result.raise_log_likelihood is not None:
        facts["RAISE"] = (
            f"{result.raise_log_likelihood:.3f} +- {result.raise_stderr:.3f}, tends to understate"
        )
    lines = [f"{name:19}{fact}" for name, fact in facts.items()]
    if result.estimates_agree is False:
        lines.append(
            "AIS and RAISE disagree, so the lower is the result. More --temperatures narrow the gap."
        )
    if effective is not None and effective < FEW_EFFECTIVE_CHAINS:
        lines.append(
            "A few chains carry all the weight, so the error bar is too small. Raise --temperatures."
        )
    return lines
