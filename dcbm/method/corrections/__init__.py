"""How a head that reads logits takes an expert's corrections."""
