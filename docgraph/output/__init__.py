"""Writing predictions. A writer takes (document, predictions) pairs and a text file, and holds one pair at a time."""
