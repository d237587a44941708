"""What is done, and what is not."""
