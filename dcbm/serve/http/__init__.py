"""What a request passes through: routes, bodies, limits and errors."""
