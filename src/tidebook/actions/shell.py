"""The `shell` action: run each of the job's commands with bash."""

from tidebook.errors import Transient
from tidebook.processes import child_process, describe_exit, stream_output
from tidebook.task import Outcome, Task

# The trap keeps bash from replacing itself with the last command, so one process always identifies the attempt.
_PRELUDE = "trap : EXIT; "


def run(task: Task) -> Outcome:
    folder = task.project.root / task.job.directory.render(task.scope) if task.job.directory else None
    for script in [command.render(task.scope) for command in task.job.shell]:
        task.log.info(f"Command: {script.shown}")
        bash = ["bash", "-eo", "pipefail", "-c", _PRELUDE + script.text]
        with child_process(task, bash, script.env, cwd=folder) as process:
            for _ in stream_output(task, process):
                pass
            task.log.info(f"exitCode: {process.returncode} Command: {script.shown}")
            if process.returncode:
                raise Transient(f"The command ended with {describe_exit(process.returncode)}.")
    return Outcome()
