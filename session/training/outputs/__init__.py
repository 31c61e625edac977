"""The forms in which a trained model is written: their files, as parts that are not yet read."""
