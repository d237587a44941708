connections:
  shop: http://127.0.0.1:8002

jobs:
  send:
    from: {files: customers.csv}
    derive: {email: lower(email)}
    tolerate: 1
    to:
      connection: shop
      url: /contacts
      json: {external_id: "${row.id}", email: "${row.email}"}
      responses: replies

  read_back:
    needs: [send]
    from: {connection: shop, url: /contacts}
    to: {table: contacts}

  compare:
    from:
      sql: |
        select request->>'id' as id, request->>'email' as sent, contacts.email as stored
        from replies left join contacts on external_id = (request->>'id')::bigint
        where accepted
    rules: {arrived: stored is not distinct from sent}
    to: {table: deliveries}
