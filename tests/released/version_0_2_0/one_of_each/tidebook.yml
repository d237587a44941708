connections:
  shop: sqlite:///shop.db
  crm: ${env.CRM_URL}

jobs:
  orders: {from: {connection: shop, table: orders, watermark: version, grace: 0}, to: {table: orders, key: id}}
  customers: {from: {connection: shop, table: customers}, to: {table: customers, key: id}}

  daily:
    window: &days {start: 2026-03-01}
    from: {sql: "select day, sum(amount) as total from orders where day = ${window.start.date} group by day"}
    to: {table: daily}
  running:
    window: *days
    from: {sql: "select ${window.start.date} as day, sum(amount) as total from orders where day < ${window.end.date}"}
    to: {table: running}
  by_country:
    window: *days
    from:
      sql: |
        select day, country, sum(amount) as total from orders join customers on customers.id = customer
        where day = ${window.start.date} group by day, country
    to: {table: by_country}
  on_view:
    window: *days
    from: {sql: "select day, sum(amount) as total from paid_orders where day = ${window.start.date} group by day"}
    to: {table: on_view}
  snapshot:
    window: *days
    from: {sql: "select ${window.start.date} as day, sum(amount) as total from orders"}
    to: {table: snapshot}
  keyed:
    window: *days
    from: {sql: "select id, day, amount from orders where day = ${window.start.date}"}
    to: {table: keyed, key: id}
  lifetime:
    from: {sql: "select customer, sum(amount) as total from orders group by customer"}
    to: {table: lifetime}
  orders_ok:
    window: *days
    check: {table: orders, time_column: day, rules: {positive: amount > 0}}

  # These have side effects.
  appended:
    window: *days
    needs: daily
    from: {sql: "select day, total from daily where day = ${window.start.date}"}
    to: {table: appended, mode: append}
  command:
    window: *days
    needs: daily
    shell: echo ${window.start.date} >> commands.txt
  statement:
    window: *days
    needs: daily
    sql: insert into audit select day, total from daily where day = ${window.start.date}
  egress:
    window: *days
    needs: daily
    from: {sql: "select day, total from daily where day = ${window.start.date}"}
    to: {connection: crm, url: /totals}

  # `stock` holds only the latest day.
  stock:
    window: *days
    from: {files: "stock/${window.start.date}.csv"}
    to: {table: stock, mode: overwrite}
  daily_stock:
    window: *days
    from: {sql: "select day, sum(items) as total from stock where day = ${window.start.date} group by day"}
    to: {table: daily_stock}

  # `retention` keeps two and a half days of `visits`.
  visits:
    window: *days
    from: {files: "visits/${window.start.date}.csv"}
    to: {table: visits}
  visit_log:
    window: *days
    from: {files: "visits/${window.start.date}.csv"}
    to: {table: visit_log, mode: append}
  daily_visits:
    window: *days
    from:
      sql: |
        select ${window.start.date} as day, sum(pages) as total from visits
        where seen >= ${window.start} and seen < ${window.end}
    to: {table: daily_visits}
  visits_by_order:
    window: *days
    from:
      sql: |
        select day, sum(pages) as total from orders join visits on visits.order_id = orders.id
        where day = ${window.start.date} group by day
    to: {table: visits_by_order}
  retention:
    window: *days
    needs: [daily_visits, visits_by_order]
    sql: delete from visits where seen < ${window.end}::timestamp - interval '60 hours'

  report:
    from: {sql: "select day, total from daily where day = ${window.start.date}"}
    to: {table: report}
  publish:
    shell: echo ${window.start.date} >> published.txt

groups:
  reporting: {jobs: [report, publish]}
batches:
  nightly: {window: *days, stages: [{name: REPORT, groups: reporting}]}
