"""What a fit learns of its images, texts, tables or sounds, and how they become tensors."""
