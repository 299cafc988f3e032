"""The workspace: bytes, versions and checksums."""
