context: {system: crm}

connections:
  source: sqlite:///sources/${system}.db

compute:
  spark_local: {spark: "local[*]"}

environments:
  spark: {params: {compute: spark_local}}

# On Spark, where changes in tables are not tracked, `needs` is what carries a correction from job to job.
jobs:
  stg_orders:
    description: One day of one source system's orders, as they are there.
    window: &daily {start: 2026-01-01, end: 2026-01-05, every: day}
    from: {connection: source, table: orders, time_column: ordered_on}
    derive: {system: "${system}"}
    to: {table: stg_orders}

  stg_match:
    description: The copy has the source's count and total.
    window: *daily
    needs: stg_orders
    reconcile:
      source: {connection: source, table: orders, time_column: ordered_on}
      target: {sql: "select * from stg_orders where system = ${system}", time_column: ordered_on}
      metrics: {rows: count(*), cents: sum(cents)}

  stg_ok:
    description: No order is there twice or has an impossible amount.
    window: *daily
    needs: stg_orders
    check:
      sql: select * from stg_orders where system = ${system}
      time_column: ordered_on
      key: id
      rules: {positive: cents > 0}

  fnd_sales:
    description: Sales by day and product, for one system.
    window: *daily
    needs: [stg_orders, stg_ok]
    from:
      sql: |
        select ordered_on as day, system, product, count(*) as orders, cast(sum(cents) as bigint) as cents
        from stg_orders
        where system = ${system} and ordered_on = ${window.start.date}
        group by ordered_on, system, product
    to: {table: fnd_sales}

  fnd_revenue:
    description: Revenue by day, over both systems.
    window: *daily
    needs: fnd_sales
    from:
      sql: |
        select day, cast(sum(cents) as bigint) as cents
        from fnd_sales
        where day = ${window.start.date}
        group by day
    to: {table: fnd_revenue}

groups:
  stage: {jobs: [stg_orders, stg_match]}
  model: {jobs: [stg_ok, fnd_sales]}
  report: {jobs: [fnd_revenue]}

batches:
  crm:
    window: *daily
    params: {system: crm}
    stages: &stages
      - {name: STG, groups: [stage]}
      - {name: FND, groups: [model]}
  shop:
    window: *daily
    params: {system: shop}
    stages: *stages
  finance:
    window: *daily
    stages:
      - name: FND
        groups: [report]
        wait_for: [{batch: crm, stage: FND}, {batch: shop, stage: FND}]
