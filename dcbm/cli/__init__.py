"""Parsing and printing. Commands import the API inside their bodies, which keeps --help quick."""
