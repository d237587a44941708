jobs:
  orders: {from: {files: orders.csv}, to: {table: orders}}
  customers: {from: {files: customers.csv}, to: {table: customers}}

  latest:
    needs: orders
    component: deduplicate
    with: {input: orders, key: id, newest: updated}
  placed:
    needs: customers
    component: join
    with: {left: "${latest.output}", right: customers, on: customer}
  banded:
    params: {large: 200}
    component: components/size_band
    with: {input: "${placed.output}", measure: amount, threshold: "${large}"}
  by_quarter:
    component: pivot
    with:
      input: ${banded.output}
      by: [country, band]
      on: quarter
      values: [Q1, Q2]
      using: amount
      output: sales

groups:
  report:
    jobs: [latest, placed, banded, by_quarter]
