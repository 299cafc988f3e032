"""From users' tables and image folders to a checked dataset. `pipeline` gives the order of the steps."""
