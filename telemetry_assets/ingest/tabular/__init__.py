"""Tables as people save them: dialects, headers, numbers and times."""
