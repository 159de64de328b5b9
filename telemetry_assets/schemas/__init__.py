"""The tables and checks that every experiment has, and how one is declared."""
