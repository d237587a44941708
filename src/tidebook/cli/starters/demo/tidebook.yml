# yaml-language-server: $schema=tidebook.schema.json
jobs:
  orders:
    description: The shop's orders, day by day. Some arrive up to two days late.
    window: {start: @start@, every: day, grace: P2D}
    from:
      url: http://127.0.0.1:@port@/orders   # served by shop_api.py
      auth: {bearer: "${env.DEMO_SHOP_TOKEN}"}
      query: {since: "${window.start}", until: "${window.end}"}
      records: data
      paginate: {cursor: meta.next, param: after}
    to: {table: orders, key: id}
    retry: {attempts: 1}
