"""A reader study's main results as text, for the terminal and the HTML report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from napari_lungai.core.formatting import format_count

UNDEFINED_TEXT = "\N{EN DASH}"


def format_reader_study_results(results: Mapping[str, Any]) -> str:
    """Format `MrmcAnalysis.results`. Single readers are listed only for the primary metric."""
    lines = [f"Warning: {warning}" for warning in results["warnings"]]
    lines.append(format_study_design(results))
    for index, metric in enumerate(results["measures"].values()):
        lines += ["", f"{metric['name']} (95 % interval)"]
        lines += _format_arms(results, metric, list_readers=index == 0)
        lines += _format_comparisons(results["arms"], metric)
    return "\n".join([*lines, "", *results["notes"]]).rstrip()


def _format_arms(
    results: Mapping[str, Any], metric: Mapping[str, Any], list_readers: bool
) -> Iterator[str]:
    for arm, mean, estimates in zip(
        results["arms"], metric["arms"], metric["readers"], strict=True
    ):
        yield f"  arm {arm}: {format_estimate(mean)}"
        if list_readers:
            for reader, estimate in zip(results["readers"], estimates, strict=True):
                yield f"    reader {reader}: {format_estimate(estimate)}"


def _format_comparisons(arms: Sequence[str], metric: Mapping[str, Any]) -> Iterator[str]:
    if model := metric["model"]:
        yield f"  the model alone: {format_estimate(model)}"
        for arm, difference in zip(arms, model["readers_minus_model"], strict=True):
            yield f"  {arm} minus the model: {_format_difference(difference)}"
    for difference in metric["differences"]:
        yield f"  {difference['arm']} minus {difference['minus']}: {_format_difference(difference)}"
    if test := metric["random_readers_random_cases"]:
        yield f"  readers and cases random: {format_test_statistic(test)}"
    elif test := metric["fixed_readers"]:
        yield f"  readers fixed: {format_test_statistic(test)}"


def _format_difference(difference: Mapping[str, Any]) -> str:
    return f"{format_estimate(difference)}, {format_p_statement(difference['p'])}"


def format_study_design(results: Mapping[str, Any]) -> str:
    """Return one sentence with the numbers of readers, arms, cases and lesions."""
    normal_count = results["normal_cases"]
    diseased_count = results["diseased_cases"]
    lesions = f", with {format_count(results['lesions'], 'lesion')}"
    return (
        f"{format_count(len(results['readers']), 'reader')}, "
        f"{format_count(len(results['arms']), 'arm')} and "
        f"{format_count(normal_count + diseased_count, 'case')}: "
        f"{normal_count:,} normal and {diseased_count:,} diseased"
        f"{lesions if 'wafroc' in results['measures'] else ''}."
    )


def format_estimate(estimate_record: Mapping[str, Any]) -> str:
    """Format a record's `value`, and its `interval` if it has one, with equal decimals."""
    if estimate_record["value"] is None:
        return UNDEFINED_TEXT
    numbers = [estimate_record["value"], *(estimate_record["interval"] or ())]
    numbers = [round(number, 9) + 0.0 for number in numbers]  # Adding 0.0 turns -0.0 into 0.0.
    digits = 3 if max(map(abs, numbers)) < 10 else 1
    if any(number and not round(number, digits) for number in numbers):
        digits += 1  # A limit that rounds to zero would hide which side of zero it is on.
    value, *limits = (f"{number:.{digits}f}" for number in numbers)
    return f"{value} ({' to '.join(limits)})" if limits else value


def format_test_statistic(test: Mapping[str, Any]) -> str:
    """Format a chi-square or F test with its degrees of freedom and p-value."""
    if test["p"] is None:
        return "not defined"
    if "chi2" in test:
        return f"chi-square({test['df']}) = {test['chi2']:.2f}, {format_p_statement(test['p'])}"
    ddf = "infinite" if test["ddf"] is None else f"{round(test['ddf'], 2):g}"
    return f"F({test['ndf']}, {ddf}) = {test['f']:.2f}, {format_p_statement(test['p'])}"


def format_p_value(p: float | None) -> str:
    """Format `p` to three significant digits, so that rounding does not carry it across 0.05."""
    if p is None:
        return UNDEFINED_TEXT
    return "< 0.0001" if p < 0.0001 else f"{p:#.3g}"


def format_p_statement(p: float | None) -> str:
    """Return "p = 0.0123", "p < 0.0001" or "no p-value"."""
    if p is None:
        return "no p-value"
    return f"p {format_p_value(p)}" if p < 0.0001 else f"p = {format_p_value(p)}"
