SELECT *, GENERATE_UUID() AS ${column.identifier} FROM ${input}
