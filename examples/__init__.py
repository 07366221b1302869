"""Small programs that show graphpool at work."""
