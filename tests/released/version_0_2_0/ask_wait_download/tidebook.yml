connections:
  shop: http://127.0.0.1:8002

jobs:
  orders:
    window: {start: 2026-01-01, end: 2026-01-03, every: day}
    from:
      connection: shop
      before:
        - {name: export, method: POST, url: /exports, json: {day: "${window.start.date}"}}
        - name: poll
          url: /exports/${export.id}
          until: {path: status, matches: complete, fails: failed, every: PT0.2S, timeout: PT1M}
      url: ${poll.download_url}
      format: csv
    to: {table: orders}
