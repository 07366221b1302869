"""The self-contained HTML pages of a compile and of a batch."""
