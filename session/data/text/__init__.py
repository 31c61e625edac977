"""Text as data: records from `.jsonl`, `.csv` and `.txt` files, and their tokens in batches."""
