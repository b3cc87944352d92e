"""Files in and out: a module per format, with its reader and its writer."""
