"""A project whose orders and customers arrive as files of changed rows, with models on them."""

from collections import defaultdict
from itertools import count

DAYS = 10
IN_WINDOW = "placed >= ${window.start} and placed < ${window.end}"
DAILY = f"select ${{window.start.date}} as day, sum(amount) as total from orders where {IN_WINDOW} having count(*) > 0"


class Orders:
    """Days are numbers in March 2026. At first, order N is of day N and for 10, and customer 1 has the even days."""

    def __init__(self, project, db):
        self.project, self.db, self._files = project, db, count(1)
        self.now = f"2026-03-{DAYS + 1:02}"
        self.jobs = {
            name: f"{{from: {{files: '{name}/*.csv'}}, to: {{table: {name}, key: id, mode: merge}}}}"
            for name in ("orders", "customers")
        }
        self.top = ""
        self.send(*((day, day, 10) for day in range(1, DAYS + 1)))
        self.send_customers((0, "NO", "Ada"), (1, "SE", "Bo"), (2, "DK", "Cy"))

    def send(self, *rows):
        """Each row is an id, a day and an amount, and perhaps a note."""
        lines = (
            f"{id},2026-03-{day:02} 10:00:00,{1 - id % 2},{amount},{''.join(note) or 'x'}"
            for id, day, amount, *note in rows
        )
        self.project.write(f"orders/{next(self._files):03}.csv", "\n".join(["id,placed,customer,amount,note", *lines]))

    def send_customers(self, *rows):
        lines = (",".join(map(str, row)) for row in rows)
        self.project.write(f"customers/{next(self._files):03}.csv", "\n".join(["id,country,name", *lines]))

    def model(self, name, sql, keys="", to="", window="{start: 2026-03-01}"):
        self.project.write(f"{name}.sql", sql)
        parts = [
            f"from: {{sql: {name}.sql}}",
            f"to: {{table: {name}{to and ', '}{to}}}",
            keys,
            window and f"window: {window}",
        ]
        self.jobs[name] = f"{{{', '.join(filter(None, parts))}}}"

    def __call__(self, *args, status=0):
        jobs = "".join(f"  {name}: {job}\n" for name, job in self.jobs.items())
        self.project.configure(f"{self.top}\nconnections: {{warehouse: '{self.db.url}'}}\njobs:\n{jobs}")
        return self.project.json(*args, "--now", self.now, status=status)

    def run(self, *args, status=0):
        """Run, and return the days that each job other than the two loads did."""
        return _days(unit for job in self("run", *args, status=status)["jobs"] for unit in job["units"])

    def plan(self):
        return _days(self("plan"))

    def status(self, name, *args, status=0):
        return self("status", name, *args, status=status)["jobs"][0]

    def frozen(self, name):
        return [(one["label"].replace("2026-03-", ""), one["reason"]) for one in self.status(name)["frozen"]]

    def totals(self, table):
        return {int(str(day)[8:10]): int(total) for day, total in self.db(f"select day, total from {table}")}


def _days(units):
    days = defaultdict(list)
    for unit in units:
        if unit["job"] not in ("orders", "customers"):
            days[unit["job"]].append(unit["start"] and int(unit["start"][8:10]))
    return {job: sorted(found, key=lambda day: day or 0) for job, found in days.items()}
