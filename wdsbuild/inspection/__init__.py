"""Looking at a finished dataset: its summary, its samples decoded, its soundness, and the report of it all."""
