"""Ways to look into a figure."""


def headings(figure):
    return figure.get_suptitle().strip(), figure.artists[0].get_text()
