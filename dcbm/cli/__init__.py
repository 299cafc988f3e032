"""Parsing and printing. Commands reach the API as `dcbm.NAME`, which loads on first use and so keeps --help quick."""
