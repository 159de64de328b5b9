"""Archives and text: from the bytes of a file to documents."""
