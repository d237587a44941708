connections:
  shop: http://127.0.0.1:8002

jobs:
  token:
    cooldown: PT30M
    from:
      connection: shop
      url: /sessions
      form: {user: etl, password: "${env.SHOP_PASSWORD}"}
      repeatable: true
    encrypt: [access_token]
    to: {table: tokens}

  payouts:
    needs: [token]
    lookup: {token: {table: tokens}}
    from:
      connection: shop
      url: /payouts
      auth: {bearer: "${token.access_token}"}
    to: {table: payouts, key: id}
