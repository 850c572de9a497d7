"""Speed and accuracy measurements. They run from a checkout, installed or not."""
