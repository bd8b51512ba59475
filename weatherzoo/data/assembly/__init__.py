"""From the readers' labelled pieces to one canonical dataset."""
