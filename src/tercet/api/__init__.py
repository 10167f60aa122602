"""The functions behind the commands. Each option of a command is a keyword here."""
