connections:
  shop: {url: "http://127.0.0.1:8002", rate: 50/s}

jobs:
  orders:
    window: {start: 2026-01-01, end: 2026-01-03, every: day}
    from:
      connection: shop
      url: /orders
      query: {day: "${window.start.date}"}
      records: data
      paginate: {cursor: meta.next, param: after}
    to: {table: orders, key: id}

  order_details:
    each_row: {table: orders, where: status = 'paid'}
    cooldown: P7D
    from: {connection: shop, url: "/orders/${id}"}
    to: {table: order_details, key: id}
