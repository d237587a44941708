connections: {warehouse: "sqlite:///warehouse.db"}
jobs:
  table:
    window: {start: 2026-01-01}
    for_each: {region: [eu]}
    from: {sql: "select ${window.start.date} as day, ${region} as region, 7 as n"}
    to: {table: days, key: day}
  files:
    window: {start: 2026-01-01}
    needs: table
    from: {sql: "select day, n from days where day = ${window.start.date}"}
    to: {files: "out/${window.start.date}.csv"}
  greet:
    shell: test ! -e broken-${window.start.date}; echo ENC(v1.LcXZhW9H7WTxfTKDfE6Cv37d5aNSCM9YMTisw8TXN2s8OfqDHwM6i8dYig) >> greetings
groups: {g: {jobs: [greet]}}
batches: {daily: {window: {start: 2026-01-01}, stages: [{name: STG, groups: g}]}}
