"""`Dataset`, which joins annotations to features or videos, and its checks."""
