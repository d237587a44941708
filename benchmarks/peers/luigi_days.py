"""A command for each day in Luigi, which keeps a marker file for each and no history."""

import subprocess
import sys
from datetime import date, timedelta

import luigi


class Day(luigi.Task):
    day = luigi.DateParameter()

    def output(self):
        return luigi.LocalTarget(f"markers/{self.day}")

    def run(self):
        subprocess.run(f"echo {self.day} >> days", shell=True, check=True)
        self.output().open("w").close()


if __name__ == "__main__":
    days = [Day(date.fromisoformat(sys.argv[1]) + timedelta(number)) for number in range(int(sys.argv[2]))]
    sys.exit(not luigi.build(days, workers=2, local_scheduler=True, log_level="WARNING"))
