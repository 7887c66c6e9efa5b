"""`knn compare`."""

from pathlib import Path

import click

from knncli.cli import options, values, wording
from knncli.cli.job import Job, JobCommand, Outcome


@click.command(cls=JobCommand)
@click.argument("baseline", type=values.INPUT, metavar="BASELINE.csv")
@click.argument("candidate", type=values.INPUT, metavar="CANDIDATE.csv")
@options.option(
    options.COMMON,
    "--fail-if-worse",
    None,
    "Exit with 3 if the candidate is worse at the 5% level.",
)
@options.together(options.json, options.quiet)
def compare(baseline: str, candidate: str, fail_if_worse: bool, json: bool, quiet: bool) -> Job:
    """Test whether two files from `evaluate --predictions` differ by more than chance.

    Classes get the exact McNemar test, and regression a paired interval for the squared error.

    \b
    Example:
      knn compare baseline.csv candidate.csv --fail-if-worse
    """
    from knncli.experiment import compare, results, saved

    def work() -> Outcome:
        result = compare.compare(Path(baseline), Path(candidate))
        failed = fail_if_worse and result["verdict"] == "worse"
        return Outcome(
            results.json_of(result) if json else _report(result),
            missed_gate="The candidate is worse than the baseline at the 5% level."
            if failed
            else None,
        )

    return Job([], work, saved.read_predictions)


def _report(result: dict) -> str:
    if "p_value" in result:
        test = (
            f"Right only in the baseline: {result['only_baseline_right']}; only in the candidate: "
            f"{result['only_candidate_right']}. Exact McNemar test: p = {result['p_value']:.4g}"
        )
    else:
        test = (
            f"Change in mean squared error: {result['mse_change']:+.4g}, paired 95% interval "
            f"{result['ci_low']:+.4g} to {result['ci_high']:+.4g}"
        )
    return (
        f"Baseline:  {wording.about_score(result['baseline'])}\n"
        f"Candidate: {wording.about_score(result['candidate'])}\n"
        f"{test}\nVerdict: {result['verdict']}"
    )
