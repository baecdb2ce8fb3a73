"""What a fit learns from, and its learners."""
