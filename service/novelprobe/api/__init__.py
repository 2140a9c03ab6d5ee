"""HTTP only: schemas, routes, keys and errors."""
