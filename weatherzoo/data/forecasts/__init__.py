"""Reading forecasts, and the data that they are compared with."""
