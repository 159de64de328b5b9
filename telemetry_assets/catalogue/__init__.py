"""What the product knows before it sees data: metrics, entities and GPU models."""
