"""The usual weather, by hour of the day and day of the year."""
