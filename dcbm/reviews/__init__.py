"""What experts saved, and how it returns to the dataset."""
