"""Turns intraday bars into daily fields. A session is one stock's bars on one day, within the exchange's hours."""
