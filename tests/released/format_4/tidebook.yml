connections:
  warehouse: sqlite:///warehouse.db
  shop: sqlite:///shop.db
jobs:
  orders: {from: {connection: shop, table: orders, watermark: version, grace: 0}, to: {table: orders, key: id}}
  customers: {from: {connection: shop, table: customers}, to: {table: customers, key: id}}
  daily:
    window: &days {start: 2026-03-01}
    from: {sql: "select day, sum(amount) as total from orders where day = ${window.start.date} group by day"}
    to: {table: daily}
  by_country:
    window: *days
    from:
      sql: |
        select day, country, sum(amount) as total from orders join customers on customers.id = customer
        where day = ${window.start.date} group by day, country
    to: {table: by_country}
  command:
    window: *days
    needs: daily
    shell: echo ${window.start.date} >> commands.txt
  prices:
    window: *days
    from: {files: "prices/${window.start.date}.csv"}
    to: {table: prices, key: product, deletes: remove}
  lifetime:
    from: {sql: "select count(*) as products from prices"}
    to: {table: lifetime}
  visits:
    window: *days
    from: {files: "visits/${window.start.date}.csv"}
    to: {table: visits}
  daily_visits:
    window: *days
    from: {sql: "select day, sum(pages) as total from visits where day = ${window.start.date} group by day"}
    to: {table: daily_visits}
  retention:
    window: {start: 2026-03-03, end: 2026-03-03}
    needs: daily_visits
    sql: delete from visits where day < '2026-03-02'
