"""`densebench score`: metrics of saved predictions, computed on all cores without torch."""
