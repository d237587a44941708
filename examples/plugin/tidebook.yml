# Both jobs read the repository that this folder is in.
jobs:
  # One unit for each month, kept in an archive that you can send to someone.
  archive:
    window: {start: 2026-01-01, every: month}
    from: {git: ../..}
    to: {zip: out/commits.zip}

  # Each run adds the commits that are new since the last one.
  commits:
    from: {git: ../.., only_new: true}
    to: {table: commits, mode: append}
