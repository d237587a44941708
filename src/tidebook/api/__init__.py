"""The Python surface of Tidebook, which the command line, the web pages and the scheduler call.

Each module imports only from those below it.

    reloading   a Project that follows edits to its files, for `serve`
    project     Project: a method for each command, and the three below
    board       Project.board: how jobs, groups and batches stand
    run_book    Project.runs: background runs, and searches of runs and attempts
    schedules   Project.schedules: firing them, and noticing late jobs
    documents   results as the plain data that `--json` and the HTTP API show
    commands    what each command does, in a module of its name
    execution   doing a run, in this process or in a new one
    lookup      finding a run or an attempt in the ledger
    caller      the project, environment, parameters and time of a call
    arguments   reading and checking what was typed
"""

from tidebook.api.project import Project

__all__ = ["Project"]
