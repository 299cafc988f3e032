"""From users' tables and image folders to a checked dataset, in three stages: `read`, `infer` and `apply`."""
