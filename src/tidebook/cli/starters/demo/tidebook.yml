# yaml-language-server: $schema=tidebook.schema.json
jobs:
  orders:
    description: The orders that were placed or changed on each day, merged by id.
    window: {start: @start@, every: day}
    from:
      url: http://127.0.0.1:@port@/orders   # served by shop_api.py
      auth: {bearer: "${env.DEMO_SHOP_TOKEN}"}
      query: {since: "${window.start}", until: "${window.end}"}
      records: data
      paginate: {cursor: meta.next, param: after}
    to: {table: orders, key: id}
    retry: {attempts: 1}

  orders_ok:
    description: No order is there twice, and none has an impossible amount.
    window: {start: @start@, every: day}
    check: {table: orders, time_column: placed_at, key: id, rules: {plausible: amount < 1000}, warn: true}

  daily_sales:
    description: Revenue by day. A day is built again when its orders change.
    window: {start: @start@, every: day}
    from:
      sql: |
        select ${window.start.date}::date as day, count(*) as orders, sum(amount) as revenue
        from orders
        where placed_at >= ${window.start} and placed_at < ${window.end}
    to: {table: daily_sales}
