"""Taking things out of a workspace: a subject, a version, and what nothing refers to."""
