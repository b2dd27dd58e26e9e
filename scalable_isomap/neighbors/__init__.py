"""Row deduplication and nearest-neighbor search. `indexes` has one module for each index."""
