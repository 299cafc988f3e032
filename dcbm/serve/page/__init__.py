"""The expert's page. Its files are served as they are, with no build step."""
