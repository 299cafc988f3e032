"""The first stage: files and frames to tables of text. `sheet.read_sheet` is the way in."""
