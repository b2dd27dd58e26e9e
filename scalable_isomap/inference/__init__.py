"""What a fitted model computes: transform, inverse map, novelty and graph queries."""
