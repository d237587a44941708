from datetime import UTC

import click

from tidebook.cli.options import open_project, project_options, wants_json
from tidebook.cli.output import print_json, time_text
from tidebook.wording import counted


@click.command()
@click.option("--older-than", metavar="DURATION", default="P90D", show_default=True, help="An ISO 8601 duration.")
@click.option("--dry-run", is_flag=True, help="Count what would go, and remove nothing.")
@project_options
def prune(older_than: str, dry_run: bool) -> None:
    """Remove old runs, attempts, findings and logs. What decides a plan stays."""
    pruned = open_project().prune(older_than, dry_run=dry_run)
    if wants_json():
        from tidebook.reports.serializers import time_json

        print_json({**pruned._asdict(), "before": time_json(pruned.before, UTC), "dry_run": dry_run})
        return
    counts = {"run": pruned.runs, "attempt": pruned.attempts, "finding": pruned.findings, "log file": pruned.logs}
    what = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    size = f" ({pruned.log_bytes / 1e6:,.1f} MB)" if pruned.log_bytes >= 1e5 else ""
    said = f"{'Would remove' if dry_run else 'Removed'} {what}{size}" if what else "There is nothing to remove"
    click.echo(f"{said} from before {time_text(pruned.before, UTC)} UTC.")
    if pruned.shortened_logs:
        logs = counted(pruned.shortened_logs, "oversized log file")
        click.echo(f"{'Would cut' if dry_run else 'Cut'} the middle out of {logs}.")
    if pruned.log_bytes_left >= 1e7:
        click.echo(
            f"Logs still take {pruned.log_bytes_left / 1e6:,.0f} MB. "
            "To remove newer ones, give a shorter --older-than, such as P1D or PT0S."
        )
