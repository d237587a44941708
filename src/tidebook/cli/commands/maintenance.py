"""Maintenance commands: `rename`, `revert`, `prune`, `ledger` and `secret`."""

import sys
from datetime import UTC

import click

from tidebook.cli.options import folder_option, open_project, project_folder, project_options
from tidebook.cli.output import format_time, print_json, print_result, wants_json
from tidebook.wording import counted


@click.command()
@click.argument("old")
@click.argument("new")
@project_options
def rename(old: str, new: str) -> None:
    """Move a job's or batch's history to its new name, after renaming it in the config."""
    open_project().rename(old, new)
    print_result({"old": old, "new": new}, f"`{new}` now carries on from `{old}`.")


@click.command()
@click.argument("job")
@project_options
def revert(job: str) -> None:
    """Go back to a model's rows from before its last rebuild after an edit."""
    count = open_project().revert(job)
    print_result({"reverted": count}, f"{job}: put back {counted(count, 'unit')}, frozen until a backfill or --full.")


@click.command()
@click.option("--older-than", metavar="DURATION", default="P90D", show_default=True, help="An ISO 8601 duration.")
@click.option("--dry-run", is_flag=True, help="Only count what would be removed.")
@project_options
def prune(older_than: str, dry_run: bool) -> None:
    """Remove old runs, attempts, findings, logs and previous tables. The state of units is kept."""
    pruned = open_project().prune(older_than, dry_run=dry_run)
    if wants_json():
        from tidebook.reports.serializers import serialize_time

        print_json({**pruned._asdict(), "before": serialize_time(pruned.before, UTC), "dry_run": dry_run})
        return
    counts = {"run": pruned.runs, "attempt": pruned.attempts, "finding": pruned.findings, "log file": pruned.logs}
    what = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    size = f" ({pruned.log_bytes / 1e6:,.1f} MB)" if pruned.log_bytes >= 1e5 else ""
    said = f"{'Would remove' if dry_run else 'Removed'} {what}{size}" if what else "There is nothing to remove"
    if what or not pruned.previous_tables:
        click.echo(f"{said} from before {format_time(pruned.before, UTC)} UTC.")
    for table in pruned.previous_tables:
        click.echo(f"{'Would drop' if dry_run else 'Dropped'} the previous version of {table}.")
    if pruned.shortened_logs:
        logs = counted(pruned.shortened_logs, "oversized log file")
        click.echo(f"{'Would cut' if dry_run else 'Cut'} the middle out of {logs}.")
    if pruned.log_bytes_left >= 1e7:
        click.echo(
            f"Logs still take {pruned.log_bytes_left / 1e6:,.0f} MB. "
            "To remove newer ones, give a shorter --older-than, such as P1D or PT0S."
        )


@click.group()
def ledger() -> None:
    """Move the ledger."""


@ledger.command()
@click.argument("url")
@project_options
def copy(url: str) -> None:
    """Copy the whole SQLite ledger to an empty PostgreSQL database."""
    rows = open_project().copy_ledger(url)
    advice = "Now set `ledger` to that URL in tidebook.yml, before anything runs again."
    print_result({"rows": rows}, f"Copied {rows:,} rows. {advice}")


@click.group()
def secret() -> None:
    """Encrypt values for the config, and rotate the master key."""


@secret.command()
@click.argument("value", required=False)
@folder_option
def encrypt(value: str | None) -> None:
    """Print a value as ENC(…).

    With no VALUE it is read from standard input or a hidden prompt, which keeps it out of the shell's history.
    """
    from tidebook.templates import Secrets

    if value is None and sys.stdin.isatty():
        value = click.prompt("Value", hide_input=True, err=True)
    elif value is None:
        value = sys.stdin.read().removesuffix("\n").removesuffix("\r")
    if not value:
        raise click.UsageError("The value is empty.")
    click.echo(Secrets().encrypt(value))


@secret.command()
@click.option("--keep-key", is_flag=True, help="Make no new key. Only re-encrypt values with the newest one.")
@folder_option
def rotate(keep_key: bool) -> None:
    """Make a new master key, and re-encrypt the project's ENC(…) values with it."""
    from tidebook.operations.rotate_secrets import rotate_secrets

    key_file, values = rotate_secrets(project_folder(), new_key=not keep_key)
    if key_file:
        click.echo(f"{key_file} has a new key. The old ones stay there, for values that are stored elsewhere.")
    click.echo(f"Rewrote {counted(values, 'value')} under the newest key.")
