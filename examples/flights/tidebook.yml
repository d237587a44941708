jobs:
  flights:
    window: {start: 2013-01-01, end: 2014-01-01, every: day}
    from:
      url: http://127.0.0.1:8001/nyc/flights.json
      query:
        time_hour__gte: ${window.start}
        time_hour__lt: ${window.end}
        _shape: objects
        _nofacet: 1
        _size: 500
      records: rows
      paginate: {cursor: next, param: _next}
    to: {table: flights}
