"""Put results into the documentation."""

from pathlib import Path

from bench.chart import chart
from bench.report import markdown
from bench.results import Results, ResultsError, write_whole

BEGIN = "<!-- `./dev bench --publish` writes from here... -->\n"
END = "<!-- ...to here. -->\n"


def publish(results: Results, page: Path) -> None:
    """Replaces what is between the page's markers, and draws the chart beside it."""
    if wrong := [name for engine, name, _ in results.mismatches() if engine == "graphrun"]:
        raise ResultsError(f"graphrun's outputs were wrong on {wrong[0]}, so its times mean nothing")
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise ResultsError(f"{page} lacks the two lines that mark the results:\n{BEGIN}{END}")
    picture = page.with_suffix(".svg")
    write_whole(picture, chart(results))
    image = f"![Each engine's rate as a share of the machine's peak]({picture.name})"
    write_whole(page, f"{before}{BEGIN}\n{image}\n\n{markdown(results)}\n\n{END}{after}")
